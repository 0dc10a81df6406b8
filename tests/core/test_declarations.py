import pytest

from harness.core.entries import Source, load_entry, unchanged_source
from harness.core.errors import InputError
from harness.experiments.expand import Entries

SHA256 = "ab" * 32
WEIGHTS = f"weights: {{net: {{url: 'http://127.0.0.1/a/net.pt', sha256: {SHA256}, trained_on: MIMIC-IV-ECG}}}}"


@pytest.fixture
def declaring(entry):
    return lambda text, code="": entry("mine", code, "ecg", text)


def test_each_declaration_counts_in_the_hash_and_its_spelling_does_not(declaring):
    alike = [
        ["", "uses: []\ntargets:\nweights: {}"],
        ["uses: age", "uses: [age, age]"],
        ["uses: [age, sex]", "uses: [sex, age]"],
        ["targets: statements"],
        [WEIGHTS, WEIGHTS.replace("/a/", "/moved/").replace(SHA256, SHA256.upper())],
        [WEIGHTS.replace("abab", "cdcd")],
        [WEIGHTS.replace("MIMIC-IV-ECG", "PTB-XL")],
    ]
    hashes = [{load_entry(declaring(text)).source for text in texts} for texts in alike]
    assert [len(group) for group in hashes] == [1] * len(alike) == [1] * len(set.union(*hashes))
    # Or it would pass for the code that release 0.3.0 ran without them.
    assert Source.of(declaring("uses: age")).facts.bytes_hash is None


def test_a_worker_sees_an_edited_declaration(declaring):
    expected = Source.of(folder := declaring("uses: age")).hash
    assert unchanged_source(folder, expected)
    assert unchanged_source(declaring("uses: sex"), expected) is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("uses: [agee]", "uses: for ecg, unknown name 'agee'. Did you mean 'age'?"),
        ("uses: statements", "Valid: age, sex."),
        ("targets: rating", "Valid: statements."),
        (WEIGHTS.replace(SHA256, "abc"), "weights.net.sha256: give the 64 digits"),
        (WEIGHTS.replace(", trained_on: MIMIC-IV-ECG", ""), "trained_on: this key is required"),
        (WEIGHTS.replace("http://127.0.0.1", "file://"), "an http:// or https:// address"),
        (WEIGHTS.replace("//", "//ada:secret@"), "without a password"),
        (WEIGHTS.replace("net.pt", "%2E%2E"), "name the file"),
        (WEIGHTS.replace("url:", "file: ../up, url:"), "such as model.safetensors"),
        (WEIGHTS.replace("url:", "huggingface: a/b, url:"), "either `url` or `huggingface`"),
        (WEIGHTS.replace("url: 'http://127.0.0.1/a/net.pt'", "huggingface: a/b"), "name the file"),
    ],
)
def test_a_wrong_declaration_is_explained(declaring, tmp_path, text, words):
    declaring(text)
    with pytest.raises(InputError, match=r"entry\.yaml") as error:
        Entries(tmp_path).get("mine")
    assert words in str(error.value)


def test_all_entries_leave_out_only_the_built_in_pretrained_ones(declaring, tmp_path):
    declaring(WEIGHTS)
    assert {"mine", "area", "resnet18"} - set(Entries(tmp_path).names(["all"])) == {"resnet18"}


@pytest.mark.parametrize(
    ("call", "quoted"),
    [
        ('keras.applications.ResNet50(weights="imagenet")', ["weights='imagenet'"]),
        ('timm.create_model("resnet18", pretrained=True)', ["pretrained=True"]),
        ("resnet18(weights=models.ResNet18_Weights.DEFAULT)", ["weights=models.ResNet18_Weights.DEFAULT"]),
        ('AutoModel.from_pretrained("a/b")', ["from_pretrained('a/b')"]),
        ('torch.hub.load("a/b", "net")', ["hub.load('a/b')"]),
        ('KNeighborsClassifier(weights="distance"), resnet18(weights=None, pretrained=False)', []),
        ("nn.Embedding.from_pretrained(sines), np.average(x, weights=class_weights.T[0])", []),
        ("np.average(x, weights=class_weights.values)", []),
    ],
)
def test_calls_that_ask_for_pretrained_weights_are_found(declaring, call, quoted):
    assert Source.of(declaring("", call)).facts.pretrained_calls == quoted
