"""PTB-XL's 71 SCP-ECG statements."""

import numpy as np
import pandas as pd

from harness.core.interface import Array

# In the order of scp_statements.csv.
_LISTED = (
    "NDT NST_ DIG LNGQT NORM IMI ASMI LVH LAFB ISC_ IRBBB 1AVB IVCD ISCAL CRBBB CLBBB ILMI LAO/LAE AMI ALMI ISCIN "
    "INJAS LMI ISCIL LPFB ISCAS INJAL ISCLA RVH ANEUR RAO/RAE EL WPW ILBBB IPLMI ISCAN IPMI SEHYP INJIN INJLA PMI "
    "3AVB INJIL 2AVB ABQRS PVC STD_ VCLVH QWAVE LOWT NT_ PAC LPR INVT LVOLT HVOLT TAB_ STE_ PRC(S) SR AFIB STACH "
    "SARRH SBRAD PACE SVARR BIGU AFLT SVTAC PSVT TRIGU "
)
CODES = tuple(_LISTED.split())


def statement_labels(statements: "pd.Series[str]") -> Array:
    """Records × `CODES`, from text such as `NORM:100 SR:0`. A statement counts at any likelihood."""
    labels, columns = np.zeros((len(statements), len(CODES)), bool), {code: n for n, code in enumerate(CODES)}
    for row, listed in enumerate(statements.tolist()):
        labels[row, [columns[statement.partition(":")[0]] for statement in listed.split()]] = True
    return labels
