import json
from base64 import b64encode, urlsafe_b64encode
from random import Random
from string import ascii_letters, digits

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.inspection.credentials.in_payloads import find_credentials
from callgate.inspection.default_checks import screen
from callgate.inspection.hits import Hit, merge
from callgate.records.payload import mask, parse

RANDOM = Random(5)
HEX = "0123456789abcdef"


def noise(size, alphabet=ascii_letters + digits):
    return "".join(RANDOM.choices(alphabet, k=size))


def encoded(text):
    return b64encode(text.encode()).decode()


def document(value, ascii_only=True):
    return parse(json.dumps(value, ensure_ascii=ascii_only).encode())


def masked(doc):
    return parse(mask(doc.raw, merge(find_credentials(doc)))).value


def pem(label, newline="\n"):
    lines = [f"-----BEGIN {label}-----", *(noise(64) for _ in range(4)), "AbC=", f"-----END {label}-----"]
    return newline.join(lines)


GITHUB = "ghp" + "_" + noise(36)
SECRET = noise(32)
TOKENS = [
    ("aws-access-key", "AKIA" + "IOSFODNN7EXAMPLE"),
    ("github-token", GITHUB),
    ("github-token", "ghs" + "_" + "a" * 36),
    ("github-token", "github" + "_pat_" + noise(22) + "_" + noise(59)),
    ("gitlab-token", "glpat" + "-" + noise(20)),
    ("slack-token", "xoxb" + "-1234567890-1234567890-" + noise(24)),
    ("stripe-key", "sk_" + "live_" + noise(24)),
    ("openai-key", "sk" + "-" + noise(48)),
    ("openai-key", "sk" + "-proj-" + noise(40) + "_" + noise(40)),
    ("anthropic-key", "sk" + "-ant-api03-" + noise(90) + "-AA"),
    ("google-api-key", "AIza" + noise(35)),
    ("npm-token", "npm" + "_" + noise(36)),
    ("pypi-token", "pypi" + "-AgEIcHlwaS5vcmc" + noise(60)),
    ("huggingface-token", "hf" + "_" + noise(34, ascii_letters)),
    ("sendgrid-key", "SG" + "." + noise(22) + "." + noise(43)),
    ("twilio-key", "SK" + noise(32, HEX)),
    ("azure-key", "&sig" + "=" + noise(43) + "="),
    ("callgate-key", "callgate-secret" + "-" + noise(64, HEX)),
    ("jwt", ".".join([encoded('{"alg":"HS256"}'), encoded('{"sub":"12345678"}'), noise(43)])),
    ("private-key", pem("RSA PRIVATE" + " KEY")),
    ("private-key", pem("OPENSSH PRIVATE" + " KEY", "\r\n")),
    ("private-key", pem("PRIVATE" + " KEY", "\\n")),
]
KINDS = [kind for kind, _ in TOKENS]


@pytest.mark.parametrize(("kind", "token"), TOKENS, ids=KINDS)
def test_a_token_is_found_at_depth_and_masked_whole(kind, token):
    doc = document({"n": 1, "body": [{"text": f"é 😀 use\n{token}, thanks"}]})
    (hit,) = screen(doc, [])
    assert (hit.check, hit.kind, hit.argument) == ("credential", kind, "body")
    assert token[-12:] not in repr(hit)
    assert masked(doc) == {"n": 1, "body": [{"text": "é 😀 use\n[masked], thanks"}]}


@pytest.mark.parametrize(
    "respell",
    [
        lambda token: "".join(f"%{ord(letter):02x}" for letter in token),
        lambda token: "".join(f"%25{ord(letter):02X}" for letter in token),
        lambda token: "".join(f"\\u{ord(letter):04x}" for letter in token),
        "\u200b".join,
        encoded,
        lambda token: encoded(" " + token),
        lambda token: urlsafe_b64encode(f"key: {token}\n".encode()).decode().rstrip("="),
    ],
)
def test_respelt_tokens_are_masked(respell):
    for kind, token in TOKENS:
        if kind == "twilio-key":  # its two-letter prefix cannot be told apart in base64
            continue
        assert masked(document(f"a {respell(token)} b")) == "a [masked] b", kind


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("postgres://app:{}@db.example.com/x", "hunter2"),
        ("postgres://app:{}@db.example.com/x", "p@ss!w0rd"),
        ("redis://:{}@cache.example.com", "s3cret"),
        ("Server=db;User Id=sa;Password={};Encrypt=true", "hunter2"),
        ("host=db user=app password={} sslmode=require", "hunter2"),
        ("jdbc:mysql://db.example.com/x?user=a&password={}&ssl=1", "hunter2"),
        ("AccountName=a;AccountKey={};EndpointSuffix=x", noise(86) + "=="),
        ("curl -H 'Authorization: Bearer {}' x", "abc123def456"),
        ("Authorization: Basic {}", encoded("bob:hunter2")),
        ("Authorization: {}", SECRET),
        ("Bearer {}", SECRET),
        ("curl -u bob:{} https://example.com", "hunter2"),
        ("export API_KEY={}", SECRET),
        ("X-Api-Key: {}", noise(32, HEX)),
        ("aws_secret_access_key = {}", "wJalrXUtnFEMI/K7MDENG" + "/bPxRfiCYEXAMPLEKEY"),
        ('{{"client_secret": "{}"}}', SECRET),
        ('{{\\"client_secret\\":\\"{}\\"}}', SECRET),
        ("https://example.com/?page_token=abc&access_token={}&x=1", SECRET),
        ("DB_PASSWORD='{}'", "SuperSecret" + "123!"),
        ("DB_PASSWORD={}", "P@ssw0rd" + "123"),
        ("login --token {}", SECRET),
        ("my password is {}.", SECRET),
        ("<password>{}</password>", SECRET),
        ("token={} next", noise(900)),
    ],
    ids=lambda value: value[:12],
)
def test_a_secret_known_by_its_context_is_masked_wherever_it_stands(template, secret):
    doc = document({"a": template.format(secret), "b": f"again ({secret})"})
    assert masked(doc) == {"a": template.format("[masked]"), "b": "again ([masked])"}
    assert screen(document(template.format(secret)), [])


@pytest.mark.parametrize(
    "value",
    [
        {"apiKey": SECRET},
        {"auth": {"refresh_token": SECRET}},
        {"api_keys": [SECRET]},
        {"headers": {"authorization": f"token {SECRET}"}},
        {"env": [{"name": "DB_PASSWORD", "value": SECRET}]},
        {"argv": ["login", "--password", SECRET]},
    ],
    ids=lambda value: next(iter(value)),
)
def test_a_member_with_a_secret_name_is_masked(value):
    assert screen(document(value), [])
    assert masked(document(value)) == json.loads(json.dumps(value).replace(SECRET, "[masked]"))


@pytest.mark.parametrize(
    "value",
    [
        "https://example.com/items?page_token=abc",
        f"https://example.com/items?pageToken={SECRET}",
        {"next_page_token": SECRET, "NextToken": SECRET, "idempotency_key": SECRET, "max_tokens": 5},
        {"token": "123e4567-e89b-12d3-a456-426614174000", "commit": noise(40, HEX)},
        {"token": "0x" + noise(40, HEX), "secret": "projects/acme-1/secrets/db-2/versions/3"},
        {"secret": "prod-db-credentials-v2", "password": "${DB_PASSWORD}", "api_key": "YOUR_API_KEY_HERE"},
        "Forgot your password? The token is expired. Basic understanding of Bearer authentication helps.",
        "postgres://user:password@db.example.com postgres://app:${PW}@db.example.com ssh://git@example.com:22/a",
        "Authorization: Bearer <token>, Authorization: Bearer $TOKEN, Authorization: Bearer YOUR_TOKEN",
        "password = os.environ['DB_PASSWORD_2']\ntoken = self.oauth2_client.get_token(scope)\nsecret = base64Encoded",
        "connect(host=host, password=password1)\napi_key: ${{ secrets.API_KEY }}\ntoken: Optional[OAuth2Token] = None",
        {"secret": "k8s-tls-cert-v2-2024", "private_key": "keys/id_ed25519.pem", "token": "order-2024-000123"},
        "ghp" + "_" + "x" * 36,
        "sk-ant-api03-your-key-goes-here-and-more task-" + noise(30) + " sk-learn-is-a-library-for-python",
        'if line == "-----BEGIN PRIVATE' + ' KEY-----": strip("-----END PRIVATE KEY-----")',
        pem("CERTIFICATE") + pem("PUBLIC KEY"),
        "http://example.com:8080,bob@example.com",
        b64encode(Random(1).randbytes(300_000)).decode(),
        urlsafe_b64encode(Random(2).randbytes(300_000)).decode(),
    ],
    ids=lambda value: str(value)[:16],
)
def test_harmless_text_passes(value):
    assert find_credentials(document(value)) == []


def test_nearly_all_generated_secrets_are_recognised():
    shapes = [
        (20, ascii_letters + digits),
        (32, HEX),
        (32, ascii_letters[:26] + digits),
        (40, ascii_letters + digits + "+/"),
    ]
    random = Random(6)
    for size, alphabet in shapes:
        secrets = ["".join(random.choices(alphabet, k=size)) for _ in range(300)]
        assert sum(bool(find_credentials(document({"secret": secret}))) for secret in secrets) >= 294


def test_secret_keys_stay_distinct_and_are_not_named():
    doc = document({"ghp" + "_" + noise(36): "http://localhost/" for _ in range(5)} | {"[masked]": 0})
    assert len(masked(doc)) == 6
    assert "ghp_" not in repr(masked(doc)) + repr(screen(doc, []))


def test_no_subject_holds_a_credential():
    hits = screen(document([f"http://{GITHUB}.localhost/", f".callgate/{GITHUB}"]), [])
    assert {hit.check for hit in hits} == {"credential", "private-url", "own-files"}
    assert GITHUB[4:16].lower() not in repr(hits).lower()


def test_a_key_that_is_cut_off_or_split_into_lines_is_masked():
    key = pem("EC PRIVATE" + " KEY")
    assert masked(document(key[:150])) == "[masked]"
    assert set(masked(document(key.split("\n")))) == {"[masked]"}


def test_merge_sorts_and_joins_overlaps():
    hits = [Hit("credential", "k", "", "", "", spans) for spans in ([(9, 12), (0, 4)], [(2, 6), (10, 11)])]
    assert merge(hits) == [(0, 6), (9, 12)]


PIECES = [
    GITHUB,
    f" token={SECRET} ",
    '"',
    "\\",
    "%41",
    "%",
    "\\n",
    "\0",
    "\u200b",
    "😀",
    "é",
    "://a:",
    "@b",
    TOKENS[-1][1],
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map(" ".join)
VALUES = st.recursive(TEXTS | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=6)


@settings(derandomize=True, max_examples=250, deadline=None, database=None)
@given(VALUES, st.booleans(), st.booleans())
def test_masking_leaves_strict_json_and_no_secret(value, ascii_only, escaped):
    raw = json.dumps(value, ensure_ascii=ascii_only)
    if escaped:
        raw = raw.replace(GITHUB, "".join(f"\\u{ord(letter):04X}" for letter in GITHUB))
    doc = parse(raw.encode())
    left = json.dumps(masked(doc))
    assert GITHUB[4:12] not in left
    assert SECRET[:8] not in left
    assert merge(screen(doc, [])) == merge(find_credentials(doc))
