# ruff: noqa: SIM905
"""Passwords that people choose, beside the code and settings that only look like them."""

import json
import sysconfig
from pathlib import Path

import pytest

from callgate.inspection.credentials.in_payloads import find_credentials
from callgate.inspection.default_checks import screen
from tests.inspection.test_credentials import GITHUB, SECRET, document, masked

CHOSEN = [
    "Winter" + "2026",
    "hunter" + "2",
    "Tr0ub4dor" + "#3",
    "Summer" + "2025!",
    "blue-Fox" + "_77",
    "Größe" + "1984",
]
# In these, whatever stands in the password's place is one, even a plain word. `§` marks the place.
SETTINGS = [
    "DB_PASSWORD=§",
    "DB_HOST=db\r\nDB_PASSWORD=§\r\nDB_PORT=5432\r\n",
    "     3\tSMTP_PASS=§\n     4\tSMTP_PORT=25",
    ".env:3:MYSQL_PWD=§",
    'export PGPASSWORD="§"',
    "PGPASSWORD=§ psql -h db",
    "JWT_SECRET=§",
    "DB_PASSWORD_PROD=§",
    "docker run -e POSTGRES_PASSWORD=§ postgres:16",
    "ENV ADMIN_PASSWORD §",
    "environment:\n  - MYSQL_ROOT_PASSWORD=§\n",
    "environment:\n  POSTGRES_PASSWORD: §  # local\n",
    "  password: ${DB_PASSWORD:-§}\n",
    "db:\n  user: app\n  password: §\n  port: 5432\n",
    "db:\n  password: '§'\n",
    "@@ -1 +1 @@\n+  password: §\n",
    "- name: DB_PASSWORD\n  value: §\n",
    '- name: DB_PASSWORD\n  value: "§"\n',
    '{"user": "app", "password": "§"}',
    '{\\"dbPassword\\":\\"§\\"}',
    '[{"name": "DB_PASSWORD", "value": "§"}]',
    "[client]\nuser = app\npassword = §\n",
    '[database]\npassword = "§"\n',
    "spring.datasource.password=§\n",
    "<server><password>§</password></server>",
    '<add key="SmtpPassword" value="§" />',
    "define('DB_PASSWORD', '§');",
    "DATABASES = {'default': {'PASSWORD': '§'}}",
    'os.environ.get("DB_PASSWORD", "§")',
    "java -Djavax.net.ssl.keyStorePassword=§ -jar app.jar",
    "mysqldump --user=app --password=§ shop",
    "mysql -u root -p§ shop",
    "sshpass -p '§' ssh app@example.com",
    "redis-cli -h cache -a § ping",
    "requirepass §\n",
    "machine example.com login app password §",
    "CREATE USER app WITH PASSWORD '§';",
    "CREATE USER 'app'@'%' IDENTIFIED BY '§';",
    "Username: app\nPassword: §\n",
]
# In these, a plain word could be a variable, a label or the next word of a sentence.
ELSEWHERE = [
    'connect(user="app", password="§")',
    "auth: { user: 'app', pass: '§' }",
    'db_password: str = "§"',
    'var dbPassword string = "§"',
    "$password = '§';",
    '<Resource username="app" password="§"/>',
    "docker login --username app --password § example.com",
    "curl -d 'user=app&password=§&next=1' https://example.com",
    "level=info user=app password=§ ok=true",
    "[global]\n    password = §\n",
    "- **Password:** §",
    "<Password><![CDATA[§]]></Password>",
    "The wifi password is §.",
    "Sign in as app, password: § (change it soon)",
]


@pytest.mark.parametrize("template", SETTINGS + ELSEWHERE)
def test_a_chosen_password_is_masked_in_a_result_and_stops_a_call(template):
    for password in CHOSEN:
        doc = document({"text": template.replace("§", password)})
        assert masked(doc) == {"text": template.replace("§", "[masked]")}, password
        assert {hit.check for hit in screen(doc, [])} == {"credential"}, password
    assert find_credentials(document(template.replace("§", "[masked]"))) == []


@pytest.mark.parametrize("template", SETTINGS)
def test_a_throwaway_password_is_masked_in_a_result_but_may_be_written(template):
    for password in ("postgres", "sunshine", "admin" + "123", "839201"):
        doc = document({"text": template.replace("§", password)})
        assert masked(doc) == {"text": template.replace("§", "[masked]")}, password
        assert screen(doc, []) == [], password


@pytest.mark.parametrize(
    ("template", "password"),
    [
        ('DB_PASSWORD="§"', "correct horse battery staple"),
        ("DB_PASSWORD=§\n", "Winter;" + "2026,x"),
        ("DB_PASSWORD=§\n", "Winter." + "Rain2026"),
        ("DB_PASSWORD=§\n", SECRET + ";" + SECRET[::-1]),
        ("password = '§'", SECRET + '"' + SECRET[::-1]),
        ("DB_PASSWORD=§;DB_USER=app", CHOSEN[0]),
    ],
    ids=lambda value: value[:14],
)
def test_no_part_of_a_password_is_left(template, password):
    assert masked(document(template.replace("§", password))) == template.replace("§", "[masked]")


def test_a_tool_may_take_a_chosen_password_as_its_own_parameter():
    assert screen(document({"user": "app", "password": CHOSEN[0]}), []) == []
    assert masked(document({"user": "app", "password": CHOSEN[0]})) == {"user": "app", "password": "[masked]"}
    assert screen(document({"env": {"DB_PASSWORD": CHOSEN[0]}}), [])
    assert screen(document({"password": SECRET}), [])


@pytest.mark.parametrize(
    "text",
    r"""password = base64.b64decode(x)
    password = base64.b64decode(x).decode("utf-8")
    credentials = base64.b64encode(f"{user}:{key}".encode())
    secret = hashlib.pbkdf2_hmac("sha256", word, salt, 100_000)
    token = b64url_encode(sha256(seed).digest()[:16])
    private_key = ed25519.Ed25519PrivateKey.generate()
    def sign(private_key: x25519.X25519PrivateKey, password: bytes | None = None):
    password := cfg.S3Config.V2Password
    let password = argon2::hash_encoded(&input[0..32])?;
    const password = process.env.S3_PASSWORD2 ?? req.body.password1;
    x={endToken:a&&a.join?a[a.length-1]:a,password:e.p1||t2}
    self.password = password2
    connect(host, password=pw1)
    Password: password16,
    function derive(password: Uint8Array, salt) { const pwd = user2pass; }
    'password' => 'required|string|min:8',
    password: "^(?=.*[0-9]).{8,}$"
    password: vault:secret/data/db1#password
    {"@inquirer/password": "workspace:*", "secure-password": "^4.0.0-rc1"}
    /etc/passwd:root:x:0:0:root:/root:/bin/bash
    throw Error("bad token: "+S);switch(T[0]){case 1:log("password: "+user1.name+"!")}
    TOKEN: /_?[A-Z][_A-Z0-9]*/
    host1_password: @HOST1_PASSWORD@
    environment = dict(DB_PASSWORD=chosen_word, A=1)
    password: str
    password: SecretStr
    password = None
    password = args
    PASSWORD = "password"
    PASSWORD_FIELD = "j_password1"
    ERR_WRONG_PASSWORD = "E1045x"
    DB_PASSWORD=
    DB_PASSWORD=$DB_PASS
    DB_PASSWORD=$1
    DB_PASSWORD=$(cat /run/secrets/db)
    DB_PASSWORD=<your password>
    DB_PASSWORD=changeme
    DB_PASSWORD_FILE=/run/secrets/db1
    DB_PASSWORD=os.environ["DB1"]
    REQUIRE_PASSWORD=always
    PWD=/home/app2
    password: "{{ vault_db_password }}"
    password: !secret db_password2
    password: "%(password)s"
    password: ${DB_PASSWORD:?required}
    {"password": "Password", "new_password": "Mot de passe", "confirmPassword": "Bestätigen"}
    {"password": "string", "old_password": "required", "passphrase": "********"}
    client.login(username="ada", password="testpass123")
    --- PASS: TestLogin2 (0.00s)
    proxy_pass backend1;
    render_pass = shadow_map2
    passwd: files
    The password is base64 encoded, and the password is required.
    publicKeyToken="b77a5c561934e089"
    mysql -u root -p shop2
    <label for="password">Password1</label>""".split("\n    "),
)
def test_code_and_settings_without_a_secret_are_left_alone(text):
    assert find_credentials(document({"content": f"{text}\n"})) == []
    assert screen(document({"content": text}), []) == []


def test_a_password_that_is_a_word_is_masked_only_where_it_is_the_password():
    text = "image: postgres:16\nurl: postgres://postgres:§@db/postgres\nPOSTGRES_PASSWORD: §\nPOSTGRES_USER: postgres\n"
    assert masked(document({"postgres": text.replace("§", "postgres")})) == {"postgres": text.replace("§", "[masked]")}


@pytest.mark.parametrize("password", ["request", "parent_run", "sha256", "123456", "field12"])
def test_a_weak_password_never_masks_a_key(password):
    question = "why does postgres://app:{}@db.example/x not work?"
    value = {password: question.format(password), "inner": {password: f"{password}s"}}
    assert masked(document(value)) == value | {password: question.format("[masked]")}


@pytest.mark.parametrize("secret", [SECRET, GITHUB], ids=["by context", "by spelling"])
def test_a_strong_secret_is_masked_in_keys_and_inside_words_and_as_the_user(secret):
    value = {"url": f"https://{secret}:{secret}@example.com", "seen": {secret: f"x{secret}"}}
    assert secret not in json.dumps(masked(document(value)))


def test_the_standard_library_has_no_secret_but_its_one_example():
    root = Path(sysconfig.get_path("stdlib"))
    packages = ("email", "http", "urllib", "logging", "xmlrpc", "asyncio", "multiprocessing", "json", "zipfile")
    files = [*root.glob("*.py"), *(file for package in packages for file in (root / package).rglob("*.py"))]
    assert len(files) > 200
    changed = set()
    for file in files:
        doc = document({"content": file.read_text(encoding="utf-8")})
        changed |= {doc.raw[start:end] for hit in find_credentials(doc) + screen(doc, []) for start, end in hit.spans}
    assert changed <= {b"geheim$" + b"parole"}  # the password in the documentation of urllib.request
