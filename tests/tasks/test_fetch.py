"""Downloads, from a server on loopback that serves the real files and misbehaves on request."""

import hashlib
import io
import re
import shutil
import threading
import uuid
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pydicom
import pytest
import tenacity

from harness.core.errors import InputError
from harness.core.files import write_atomically
from harness.data import downloads
from harness.tasks import get_task
from harness.tasks.lung import cohort, idc
from harness.tasks.lung import fetch as lung_fetch
from harness.tasks.obtain import fetch, obtain
from harness.tasks.preparation import prepare

ECG, LUNG = get_task("ecg"), get_task("lung")
RECORD = "/ecg/records100/00000/0000{}_lr.dat"
ARCHIVE = "/lung/LIDC-XML-only.zip"
# The folder of LIDC-IDRI-0003's scan, by idc-index.
SERIES = "6949b1e0-7a1c-416b-87f6-d682398c8e1b"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.asked.append(self.path)
        faults, body = self.server.faults[self.path], self.listing() or self.server.files.get(self.path)
        fault = faults.pop(0) if faults else None
        status = fault if isinstance(fault, int) else 404 if body is None else 200
        if fault == "page" or status != 200:
            body = b"<!DOCTYPE html><html>Down for maintenance</html>"
        elif fault == "wrong":
            body = body[:-1000] + bytes(500)
        size, span = len(body), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if span and status == 200 and fault not in ("page", "whole"):
            body = body[int(span[1]) : int(span[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {span[1]}-{int(span[1]) + len(body) - 1}/{size}")
        else:
            self.send_response(status)
        self.server.sent.append((self.path, len(body)))
        self.send_header("Content-Type", "text/html" if body.startswith(b"<!DOCTYPE") else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "120")
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        self.close_connection = fault == "cut"

    def listing(self):
        """S3's ListObjectsV2 of what is under /idc/, with 7 keys a page in place of 1,000."""
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        if address.path != "/idc/" or query.get("list-type") != "2":
            return None
        after = query.get("continuation-token", "").removeprefix("+/=")
        keys = sorted(path[5:] for path in self.server.files if path.startswith(f"/idc/{query['prefix']}"))
        keys = [key for key in keys if key > after]
        token = f"<NextContinuationToken>+/={keys[6]}</NextContinuationToken>" if keys[7:] else ""
        rows = (f"<Key>{key}</Key><Size>{len(self.server.files[f'/idc/{key}'])}</Size>" for key in keys[:7])
        return (
            '<?xml version="1.0" encoding="UTF-8"?>\n<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            f"<Name>idc-open-data</Name><Prefix>{query['prefix']}</Prefix>{token}<KeyCount>{len(keys[:7])}</KeyCount>"
            f"<MaxKeys>7</MaxKeys><IsTruncated>{'true' if token else 'false'}</IsTruncated>"
            f"{''.join(f'<Contents>{row}</Contents>' for row in rows)}</ListBucketResult>"
        ).encode()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, empty_cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as running:
        running.request_queue_size = 64
        running.server_bind()
        running.server_activate()
        running.files, running.faults, running.asked, running.waits = {}, defaultdict(list), [], []
        running.sent = []
        running.url = f"http://127.0.0.1:{running.server_port}"
        monkeypatch.setenv("HARNESS_MIRROR_ECG", f"{running.url}/ecg/")
        monkeypatch.setenv("HARNESS_MIRROR_LUNG", f"{running.url}/lung")
        monkeypatch.setenv("HARNESS_NBIA_API", f"{running.url}/nbia")
        monkeypatch.setattr(idc, "BUCKET", f"{running.url}/idc")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HARNESS_OFFLINE")
        monkeypatch.setattr(tenacity.nap, "sleep_using_event", lambda _: running.waits.append)
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def physionet(server, few_records):
    """Returns the files that a download should end with."""
    wanted = contents(few_records)
    listed = wanted | {"records500/00000/00001_hr.dat": b"500 Hz", "../outside": b"", "records100/../../outside": b""}
    lines = (f"{hashlib.sha256(body).hexdigest()} {name}\n" for name, body in sorted(listed.items()))
    wanted["SHA256SUMS.txt"] = "".join(lines).encode()
    server.files |= {f"/ecg/{name}": body for name, body in (listed | wanted).items()}
    return wanted


def test_ptbxl_arrives_whole_through_every_kind_of_failure(server, physionet, tmp_path):
    server.faults["/ecg/SHA256SUMS.txt"] = ["page", "cut"]
    for number, faults in enumerate([["cut"], [429], [500, 503], ["wrong"], ["page"]], start=1):
        server.faults[RECORD.format(number)] = faults
    assert fetch(ECG, tmp_path / "new") == 21
    assert contents(tmp_path / "new") == physionet
    assert len(server.asked) == 21 + 8
    assert max(server.waits) == 120


def test_only_the_first_folder_of_chapman_arrives_and_it_joins_a_copy(server, tmp_path, monkeypatch):
    first, last = "WFDBRecords/01/010/JS00001", "WFDBRecords/01/019/JS01052"
    wanted = {name: name.encode() for name in (f"{first}.hea", f"{first}.mat", f"{last}.mat", "LICENSE.txt")}
    listed = wanted | {"WFDBRecords/02/020/JS01053.mat": b"", "WFDBRecords/01/../../../JS00002.mat": b""}
    lines = (f"{hashlib.sha256(body).hexdigest()} {name}\n" for name, body in listed.items())
    wanted["SHA256SUMS.txt"] = "".join(lines).encode()
    server.files |= {f"/chapman/{name}": body for name, body in (listed | wanted).items()}
    server.faults[f"/chapman/{first}.mat"] = ["wrong"]
    monkeypatch.setenv("HARNESS_MIRROR_ECG_CHAPMAN", f"{server.url}/chapman")
    write_atomically(tmp_path / f"new/1.0.0/{first}.hea", wanted[f"{first}.hea"])
    assert fetch(get_task("ecg-chapman"), tmp_path / "new") == 4
    assert contents(tmp_path / "new/1.0.0") == wanted


def test_the_wait_between_attempts_doubles(server, physionet, tmp_path):
    server.faults[RECORD.format(1)] = [500] * 5
    fetch(ECG, tmp_path / "new")
    assert server.waits == pytest.approx([0.75, 1.25, 2.25, 4.25, 8.25], abs=0.25)


def test_lasting_failures_are_all_named_and_a_second_fetch_gets_only_those(server, physionet, tmp_path):
    lasting = {1: "wrong", 2: "page", 3: 500, 4: 404, 5: "cut"}
    for number, fault in lasting.items():
        server.faults[RECORD.format(number)] = [fault] * 99
    with pytest.raises(InputError) as error:
        fetch(ECG, tmp_path / "new")
    reasons = ["its checksum is not", "the server sent a web page", "HTTP 500", "HTTP 404", "the connection failed"]
    for number, reason in zip(lasting, reasons, strict=True):
        assert f"{RECORD.format(number)}: {reason}" in str(error.value)
        assert not (tmp_path / "new" / RECORD.format(number).removeprefix("/ecg/")).exists()
    assert server.asked.count(RECORD.format(4)) == 1
    server.faults.clear()
    server.asked.clear()
    fetch(ECG, tmp_path / "new")
    assert set(server.asked) == {"/ecg/SHA256SUMS.txt", *map(RECORD.format, lasting)}
    assert contents(tmp_path / "new") == physionet


def test_a_server_that_is_down_is_not_asked_for_every_file(server, tmp_path):
    server.faults = defaultdict(lambda: [503] * 99)
    files = [downloads.RemoteFile(f"{server.url}/{number}", tmp_path / str(number), len) for number in range(1000)]
    with pytest.raises(InputError, match="HTTP 503"):
        downloads.Downloads(tmp_path, None).get_all(files, connections=4)
    assert len(set(server.asked)) < 200


def test_a_users_own_file_stops_the_fetch_and_is_set_aside_only_on_request(cli, server, physionet, few_records):
    (few_records / "scp_statements.csv").write_text("my notes")
    (few_records / "records100/00000/00001_lr.dat").unlink()
    before = contents(few_records)
    refused = cli("data", "fetch", "ecg", "--source", few_records, code=2)
    assert f"--replace to `harness data fetch` to move them to {few_records}/.replaced" in refused["error"]
    assert refused["error"].endswith(f"{few_records}/scp_statements.csv")
    assert before.items() <= contents(few_records).items() and RECORD.format(1) not in server.asked
    assert cli("data", "fetch", "ecg", "--source", few_records, "--replace")["downloaded"] == 3
    assert physionet.items() <= contents(few_records).items()
    assert [path.read_text() for path in few_records.glob(".replaced/*/*")] == ["my notes"]


@pytest.mark.parametrize("name", ["SHA256SUMS.txt", "scp_statements.csv"])
def test_a_link_is_not_replaced(physionet, few_records, name):
    (few_records / name).unlink(missing_ok=True)
    (few_records / name).symlink_to("not mounted")
    with pytest.raises(InputError, match=f"(?s)differ from the published.*{name}"):
        fetch(ECG, few_records)
    assert (few_records / name).is_symlink()


def test_an_edited_annotation_stops_the_archive_from_being_unpacked(server, write, tmp_path):
    server.files[ARCHIVE] = zipped({"1.xml": "<a/>", "2.xml": "<b/>"})
    write("lidc/annotations/2.xml", "<mine/>")
    with pytest.raises(InputError, match=r"(?s)differ from the published.*2\.xml"):
        fetch(LUNG, tmp_path / "lidc")
    assert contents(tmp_path / "lidc" / "annotations") == {"2.xml": b"<mine/>"}


def test_the_command_first_prints_size_licence_and_citation(cli, server, physionet, tmp_path):
    mirror = server.url.replace("//", "//me:hunter2@")
    answer = cli("data", "fetch", "ecg", "--data", "new", "--mirror", f"{mirror}/ecg")
    assert (answer["downloaded"], contents(tmp_path / "new" / "ptbxl")) == (21, physionet)
    refused = cli("data", "fetch", "ecg", "--data", "other", "--mirror", f"{mirror}/wrong", code=2)
    assert all(words in refused["stderr"] for words in ("0.5 GB", "CC BY 4.0", "Wagner", "HTTP 404"))
    assert "hunter2" not in str([answer, refused])


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return content.getvalue()


@pytest.fixture
def tcia(server, real, monkeypatch):
    """The one real scan, under a list cut down to its two nodules. Returns the requests that they need."""
    listed = cohort.thesis_list()[:2]
    monkeypatch.setattr(cohort, "thesis_list", lambda: listed)
    names = [f"tcia-lidc-xml/185/{number}.xml" for number in ("068", "069", "072")]
    server.files[ARCHIVE] = zipped({name: real(f"lidc/{name}").read_bytes() for name in names})
    for path in real("lidc/dicom").rglob("*.dcm"):
        image = pydicom.dcmread(path)
        query = f"SeriesInstanceUID={image.SeriesInstanceUID}&SOPInstanceUID={image.SOPInstanceUID}"
        server.files[f"/nbia/getSingleImage?{query}"] = path.read_bytes()
    with cohort.read_cohort(real("lidc/dicom")) as reader:
        uids = {roi.image_uid for row in listed.itertuples() for roi in reader.nodules.mark(row).contours}
    return [path for path in server.files if path.rpartition("=")[2] in uids]


def test_a_run_fetches_only_the_cohorts_slices_and_resumes(server, tcia, real, tmp_path):
    server.faults[ARCHIVE] = ["page", "wrong", "cut"]
    for path, faults in zip(tcia, [["cut"], ["page"], ["wrong"], [429, 500], [404]], strict=False):
        server.faults[path] = faults
    with pytest.raises(InputError, match=r"(?s)--data.*HTTP 404"):
        obtain(LUNG, tmp_path / "new")
    assert set(server.asked) == {ARCHIVE, *tcia} and len(tcia) < 29
    server.asked.clear()
    fetched = obtain(LUNG, tmp_path / "new")
    assert server.asked == [tcia[4]]
    assert fetched == prepare(LUNG, real("lidc/solid-nodules"))


def test_another_image_than_the_one_asked_for_is_refused(server, tcia, tmp_path):
    server.files[tcia[0]] = server.files[tcia[1]]
    with pytest.raises(InputError, match="it is not image"):
        fetch(LUNG, tmp_path / "new")


def test_a_fetched_folder_serves_as_a_mirror(server, tcia, tmp_path, monkeypatch):
    fetch(LUNG, tmp_path / "first")
    server.files = {f"/lung/{name}": body for name, body in contents(tmp_path / "first").items()}
    monkeypatch.delenv("HARNESS_NBIA_API")
    fetch(LUNG, tmp_path / "second")
    assert contents(tmp_path / "second") == contents(tmp_path / "first")


def test_a_users_copy_is_completed_on_request_only(server, tcia, real, tmp_path):
    folder = shutil.copytree(real("lidc/dicom"), tmp_path / "lidc")
    by_content = {path.read_bytes(): path for path in folder.rglob("*.dcm")}
    by_content[server.files[tcia[0]]].unlink()
    by_content[server.files[tcia[1]]].write_bytes(server.files[tcia[1]][:9000])
    with pytest.raises(InputError, match="harness data fetch lung"):
        obtain(LUNG, tmp_path)
    assert not server.asked
    assert fetch(LUNG, folder) == 2
    assert len(obtain(LUNG, tmp_path).ids) == 2


def test_a_copy_put_in_after_a_failed_download_is_used(server, tcia, real, tmp_path):
    server.files.clear()
    with pytest.raises(InputError, match="HTTP 404"):
        obtain(LUNG, tmp_path)
    shutil.copytree(real("lidc/dicom"), tmp_path / "lidc" / "mine")
    assert len(obtain(LUNG, tmp_path).ids) == 2


@pytest.fixture
def bucket(server, tcia, monkeypatch):
    """Moves the scan to IDC's bucket, and leaves the routes at their defaults. Returns the files that are needed."""
    monkeypatch.delenv("HARNESS_NBIA_API")
    monkeypatch.delenv("HARNESS_MIRROR_LUNG")
    monkeypatch.setattr(lung_fetch, "_PUBLISHER", f"{server.url}/lung")
    images = [path for path in server.files if path.startswith("/nbia")]
    moved = {path: f"/idc/{SERIES}/{uuid.uuid5(uuid.NAMESPACE_URL, path)}.dcm" for path in images}
    server.files = {moved.get(path, path): body for path, body in server.files.items()}
    server.files |= {f"/idc/{SERIES}/": b"", f"/idc/{SERIES}/0.dcm": b"damaged, but not needed"}
    return sorted(moved[path] for path in tcia)


def test_idc_sends_only_the_cohorts_slices_and_the_size_is_told(command, server, bucket, real, tmp_path):
    server.files[f"/idc/{SERIES}/z.dcm"] = b"after the last one that is needed"
    server.faults[f"/idc/?list-type=2&prefix={SERIES}%2F"] = ["page", 503, "cut"]
    for path, faults in zip(bucket, [["cut"], ["page"], [503, None, "wrong"]], strict=False):
        server.faults[path] = faults
    answer = command("data", "fetch", "lung", "--data", "new")
    assert f"{len(bucket)} slices ({len(bucket) * 0.5265:.3g} MB) of 1 series (73.7 MB)" in answer["stderr"]
    assert {path for path, size in server.sent if size > 2048} == {ARCHIVE, *bucket}
    assert f"/idc/{SERIES}/z.dcm" not in server.asked
    assert obtain(LUNG, tmp_path / "new") == prepare(LUNG, real("lidc/solid-nodules"))
    server.asked.clear()
    assert fetch(LUNG, tmp_path / "new" / "lidc") == 0 and not server.asked


def test_a_search_of_idc_resumes_and_names_what_is_not_there(server, bucket, tmp_path):
    server.faults[bucket[2]] = [500] * 6
    with pytest.raises(InputError, match=f"{SERIES}/: HTTP 500"):
        fetch(LUNG, tmp_path / "new")
    last = server.files.pop(bucket[-1])
    with pytest.raises(InputError, match=f"no file there is image {pydicom.dcmread(io.BytesIO(last)).SOPInstanceUID}"):
        fetch(LUNG, tmp_path / "new")
    server.files[bucket[-1]] = last
    assert fetch(LUNG, tmp_path / "new") == 1
    # Once for the header, and once for the slice.
    assert server.asked.count(bucket[0]) == server.asked.count(bucket[-1]) == 2


def test_whole_series_are_not_downloaded_from_a_server_that_ignores_ranges(server, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_MIRROR_LUNG", f"{server.url}/lung")
    monkeypatch.setenv("HARNESS_IDC_BUCKET", f"{server.url}/idc/")
    server.faults = defaultdict(lambda: ["whole"])
    with pytest.raises(InputError, match=r"would then take up to 73\.7 MB"):
        fetch(LUNG, tmp_path / "new")
    assert sum(size > 2048 for path, size in server.sent if path != ARCHIVE) == 1


def test_idc_has_every_series_of_the_cohort():
    table = idc.series_table()
    assert len(table) == table["crdc_series_uuid"].nunique() == 1018
    assert set(cohort.thesis_list()["series_uid"]) <= set(table.index)


@pytest.mark.slow
def test_a_rule_fetches_its_own_nodules(server, pristine_scans, tmp_path):
    folder, listed = pristine_scans
    server.files[ARCHIVE] = zipped({name: body for name, body in contents(folder).items() if name.endswith(".xml")})
    for path in folder.rglob("*.dcm"):
        image = pydicom.dcmread(path)
        query = f"SeriesInstanceUID={image.SeriesInstanceUID}&SOPInstanceUID={image.SOPInstanceUID}"
        server.files[f"/nbia/getSingleImage?{query}"] = path.read_bytes()
    assert fetch(LUNG, tmp_path / "new", rule="thesis") == 1 + listed.groupby("patient")["slices"].max().sum()
    assert prepare(LUNG, tmp_path / "new", rule="thesis") == prepare(LUNG, folder, rule="thesis")


@pytest.mark.parametrize("name", ["../../outside.xml", "{tmp_path}/outside.xml"])
def test_archive_paths_stay_in_their_folder(server, tmp_path, name):
    server.files[ARCHIVE] = zipped({name.format(tmp_path=tmp_path): "<a/>"})
    with pytest.raises(InputError, match="would land outside"):
        fetch(LUNG, tmp_path / "new")
    assert not list(tmp_path.rglob("*.xml"))


def test_an_image_uid_cannot_become_a_path(server, tcia, real, tmp_path):
    text = real("lidc/tcia-lidc-xml/185/072.xml").read_text()
    server.files[ARCHIVE] = zipped({"072.xml": text.replace("<imageSOP_UID>", "<imageSOP_UID>../../../")})
    with pytest.raises(InputError, match="not a UID"):
        fetch(LUNG, tmp_path / "new")
    assert server.asked == [ARCHIVE]


def test_offline_means_no_request(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_OFFLINE", "1")
    with pytest.raises(InputError, match="HARNESS_OFFLINE"):
        obtain(ECG, tmp_path / "new")
    assert not server.asked and not (tmp_path / "new").exists()
