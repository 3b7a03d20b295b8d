"""Secrets are told from ordinary variables, files and text by the words of their names. All are made up."""

from pathlib import Path

import pytest

from loopback import repl
from rlm_kernel import Scripted, llm_map, rlm
from rlm_kernel.support import masking
from rlm_kernel.support.masking import MASK, is_secret_variable, mask

PRIVATE = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "QUJD" * 30
SECRET_VARIABLES = """
OPENAI_API_KEY_WORK=x GITHUB_TOKEN_PERSONAL=x9 HF_TOKEN_WRITE=x9 DB_PASSWORD_READONLY=1234 SECRET_KEY_DJANGO=x
DBPASS=x STRIPE_SK=x dbPassword=x SECRET_KEY_BASE=x SLACK_WEBHOOK_URL=https://a.invalid/x ADMIN_KEY=letmein
APP={"db":{"password":"x"}} JAVA_OPTS=-Ddb.password=x WORK=sk-proj-a1b2c3d4e5f6g7h8i9 ORACLE_CONN=scott/x@db
"""
ORDINARY_VARIABLES = """
TOKEN_LIMIT=4k TOKEN_BUDGET=500 PASSWORD_MIN_LENGTH=12 AUTH_FLOW=device SECRET_NAME=shop KEY_COLUMN=Id2
TOKEN_URL=https://a.invalid/token PROXY_BYPASS=a.invalid MONKEY=x9 KEYBOARD=us PATH=/opt/secret:/bin
APP={"key":"Name","max_tokens":9} LS_COLORS=di=01;34:*.key=01;35 ACTION=actions/checkout@v4 PASS_RATE=0.9
"""
CREDENTIALS = {
    **dict.fromkeys(["openai_api_key.txt", "token.txt", "secrets/db_password.txt", "secrets/openai"], "x9\n"),
    **dict.fromkeys([".env~", ".env copy", "#.env#", "prod.env.bak", "env.local", "db-secret.yaml"], "A = 1"),
    **dict.fromkeys(["credentials (1).json", "secrets - Copy.toml", "creds.json"], "{ }"),
    **dict.fromkeys(["deploy_key.txt", "server.key.bak", "values.yaml"], PRIVATE),
    "Chrome Passwords.csv": "name,url,username,password\na,b,c,d",
    "my keys.txt": "For work, sk-proj-a1b2c3d4e5f6g7h8i9",
    "auth.json": '{"password": "x"}',
}
DATA = {
    **dict.fromkeys(["secret_garden.txt", "answer_key.txt", "reset_password.txt"], "Some plain words."),
    **dict.fromkeys(["secret_santa.csv", "nurse_credentials.csv"], "name,key\nann,1"),
    **dict.fromkeys(["secrets/store.py", "api_key.ts", "secrets.py.bak", ".env.example~"], 'password="x"'),
    "key_metrics.json": '{"key":"Revenue"}',
    "ticket.txt": "My file starts with -----BEGIN PRIVATE KEY----- and is refused. What should I do?",
}


@pytest.fixture(autouse=True)
def _nothing_known(monkeypatch):
    monkeypatch.setattr(masking, "_known_in_urls", {})
    monkeypatch.setattr(masking, "_known_headers", [])


@pytest.mark.parametrize("line", SECRET_VARIABLES.split())
def test_a_secret_variable(line):
    assert is_secret_variable(*line.split("=", 1))


@pytest.mark.parametrize("line", ORDINARY_VARIABLES.split())
def test_an_ordinary_variable(line):
    assert not is_secret_variable(*line.split("=", 1))


def test_a_folder_keeps_its_data_and_code_and_leaves_out_its_credentials():
    for name, text in (CREDENTIALS | DATA).items():
        Path("shop", name).parent.mkdir(parents=True, exist_ok=True)
        Path("shop", name).write_text(text)
    found = rlm("List.", Path("shop"), model=Scripted([repl("RETURN(list(context))")]))
    assert set(found) == set(DATA) - {".env.example~"}


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgresql://app:{}@db.invalid/x", "2024#pw"),
        ("postgresql://app:{}@db.invalid/x", "$Pw"),
        ("amqp://app:{}@db.invalid", "a|b{c"),
        ("jdbc:sqlserver://db;user=a;password={};encrypt=true", "x$9"),
        ("https://a.invalid/?key={}&page=2", "550e8400-e29b-41d4-a716-44665544000f"),
    ],
    ids=range(5),
)
def test_the_secret_of_a_connection_string_is_masked(text, secret):
    assert mask(text.format(secret)) == text.format(MASK)


@pytest.mark.parametrize(
    "record",
    [
        "https://shop.invalid/p?key=blue-running-shoes-size-42",
        "https://shop.invalid/p?secret=santa&pass=day&pageToken=a1b2c3d4e5f6g7h8i9",
        "http://localhost:3000#/users/ann@a.invalid",
        "Server=db;Pwd={password};Uid=a postgres://a:${PW}@db",
    ],
    ids=range(4),  # A test's name is in the environment, whose URLs are remembered.
)
def test_an_ordinary_record_reaches_the_model_whole(server, record):
    llm_map("Which product?", [record])
    assert record in server.requests[0].prompt


def test_no_secret_header_is_stored_however_short(server):
    headers = {"Helicone-Auth": "Bearer madeup1", "Cookie": "s=madeup2", "X-Team": "shoes"}
    server.turn = repl("RETURN(1)")
    run = rlm.run("Go.", "text", model_options={"extra_headers": headers})
    stored = (run.path / "events.jsonl").read_text()
    assert "madeup" not in stored and "shoes" in stored
    assert "s=madeup2" in str([server.turns[0].headers, server.turns[0].body])
