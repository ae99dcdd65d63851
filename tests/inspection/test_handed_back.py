"""Signed links and page tokens reach the agent whole and may be passed on. Their lasting relatives may not."""

import json
from urllib.parse import quote

import pytest

from callgate.inspection.credentials.in_payloads import find_credentials
from callgate.inspection.default_checks import screen
from tests.inspection.test_credentials import GITHUB, HEX, SECRET, TOKENS, document, encoded, masked, noise

JWT = dict(TOKENS)["jwt"]
KEY_ID = "ASIA" + noise(16, "ABCDEFGH234567")
SESSION = encoded(noise(600))
SIG = "sig" + "=" + quote(noise(20) + "/+" + noise(21) + "=", safe="")
SCOPE = f"{KEY_ID}/20260105/eu-west-1/s3/aws4_request"
S3 = (
    f"https://acme.s3.amazonaws.com/a%20b.pdf?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={quote(SCOPE, safe='')}"
    f"&response-content-disposition=attachment%3B%20filename%3D%22a.pdf%22&X-Amz-Expires=900"
    f"&X-Amz-Security-Token={quote(SESSION, safe='')}&X-Amz-Signature={noise(64, HEX)}"
)
AZURE = "https://acme.blob.core.windows.net"
LINKS = [
    S3,
    f"https://acme.s3.amazonaws.com/a?AWSAccessKeyId={KEY_ID}&Expires=1767600000&Signature={noise(27)}%3D",
    "https://storage.googleapis.com/acme/a?X-Goog-Credential=svc1%40acme-1.iam.gserviceaccount.com%2F20260105%2Fauto"
    f"%2Fstorage%2Fgoog4_request&X-Goog-Expires=900&X-Goog-Signature={noise(512, HEX)}",
    f"{AZURE}/reports/a.pdf?sv=2024-11-04&se=2026-01-05T10%3A00%3A00Z&sr=b&sp=r&{SIG}",
    f"{AZURE}/reports/a.pdf?rscd=inline%3B%20filename%3Da.pdf&se=2026-01-05&sr=b&{SIG}&jwt={JWT}",
    f"https://d1.cloudfront.net/a?Policy={encoded(json.dumps({'Resource': 'https://a.example/*'}))}"
    f"&Signature={noise(340)}__&Key-Pair-Id=K{noise(13).upper()}",
    f"https://acme.supabase.co/storage/v1/object/sign/docs/a?token={JWT}",
    f"https://private-user-images.githubusercontent.com/1/2.png?jwt={JWT}",
    f"https://raw.githubusercontent.com/acme/app/main/a.py?token=GHSAT0AAAAAA{noise(28).upper()}",
    f"https://acme.sharepoint.com/_layouts/15/download.aspx?UniqueId=1&tempauth=v1.{JWT}",
    f"https://files.example.com/f/81?token={SECRET}&expires=1767600000",
    f"https://graph.microsoft.com/v1.0/users?$skiptoken={SECRET}",
    f"https://graph.microsoft.com/v1.0/users?%24skiptoken={SECRET}",
    f"https://api.example.com/items?limit=5&cursor={JWT}",
]


@pytest.mark.parametrize("link", LINKS, ids=lambda link: link[8:40])
def test_a_signed_link_passes_however_it_is_embedded(link):
    in_json = json.dumps({"url": link}).replace("&", "\\u0026").replace("/", "\\/")
    for text in (link, f"curl -o a '{link}'", f"[a]({link})", f'<a href="{link.replace("&", "&amp;")}">', in_json):
        assert find_credentials(document({"text": text})) == [], text
        assert screen(document({"text": text}), []) == [], text


@pytest.mark.parametrize(
    "value",
    [
        *(
            {name: each}
            for name in ("nextPageToken", "next_cursor", "NextMarker", "skipToken")
            for each in (JWT, SECRET)
        ),
        {"pagination": {"token": SECRET}, "next": {"token": JWT}},
        {"next": f"https://api.example.com/items?token={SECRET}"},
        {"fields": {"x-amz-credential": SCOPE, "x-amz-security-token": SESSION, "x-amz-signature": noise(64, HEX)}},
        f'{{"continuationToken": "{JWT}"}}',
        f"aws s3api list-objects-v2 --starting-token {SECRET}",
        f"tool list --page-token {JWT}",
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_page_token_or_an_upload_form_passes(value):
    assert find_credentials(document(value)) == []


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        (S3 + "&token=§", GITHUB),
        (S3 + "&api_key=§", SECRET),
        (S3 + "\naws_access_key_id = §", KEY_ID),
        ("https://api.example.com/v1/quote?symbol=A&token=§", SECRET),
        ("https://api.example.com/a.pdf?access_token=§", JWT),
        (AZURE + "/reports/a.pdf?sv=2024-11-04&ss=b&srt=sco&se=2030-01-01§", "&" + SIG),
        (AZURE + "/reports?sv=2024-11-04&sr=c&se=2030-01-01§", "&" + SIG),
        ("SAS=sv=2024-11-04&sr=b&se=2030-01-01§", "&" + SIG),
        ("page_token=§", GITHUB),
        ("page_access_token=§", JWT),
        ("x-amz-security-token: §", SESSION),
    ],
    ids=lambda value: value[-20:],
)
def test_a_lasting_credential_in_or_beside_a_link_is_masked(template, secret):
    assert masked(document(template.replace("§", secret))) == template.replace("§", "[masked]")
