name: person
tasks: [ecg]
uses: [age, sex]
targets: [statements]
weights:
  scale:
    url: http://127.0.0.1:47613/scale.txt
    sha256: aa3a64dc29788addab2938fd77d68040cfbc2ead9f039dec16963a022b8ea5db
    trained_on: [PhysioNet Challenge 2021]
