name: beatnet
tasks: [ecg]
credit: This project
description: Three small residual networks, two on a record's median beat and one on crops of 2.56 s.
