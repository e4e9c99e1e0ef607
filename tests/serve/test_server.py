import shutil
import socket
import ssl
import subprocess

import httpx
import pytest
from playwright.sync_api import sync_playwright

import crossward
from crossward.serve.server import TOKEN
from helpers import invoke
from serving import serving

SECRET = "a-token-of-some-length"


@pytest.mark.parametrize(
    ("words", "token", "message"),
    [
        (["--host", "0.0.0.0", "--behind-proxy"], "", "needs a long random token"),
        (["--behind-proxy"], "", "needs a long random token"),
        (["--host", "0.0.0.0"], SECRET, "in the clear"),
        ([], "short", "at least 16 characters"),
        (["--port", "0", "--certificate", "absent.pem"], "", "PEM files"),
    ],
)
def test_it_does_not_start_unsafely(words, token, message, model, monkeypatch):
    monkeypatch.setenv(TOKEN, token)
    with pytest.raises(crossward.InputError, match=message):
        invoke("serve", str(model.folder), *words)


@pytest.mark.slow
def test_with_tls_and_a_token(model, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    made = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *made.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    words = model.folder, "--port", 0, "--certificate", certificate, "--key", key
    with serving(*words, **{TOKEN: SECRET}) as address:
        client = httpx.Client(
            base_url=address, verify=ssl.create_default_context(cafile=certificate), trust_env=False
        )
        assert address.startswith("https")
        assert client.post("/score", json=model.example_record()).status_code == 401
        reply = client.post(
            "/score", json=model.example_record(), headers={"authorization": f"Bearer {SECRET}"}
        )
        assert reply.json()["risk"] == model.score(model.example_record())["risk"]
        client.close()


@pytest.mark.slow
def test_it_refuses_a_large_body_at_once_prints_no_record_and_its_pages_work_offline(model):
    record, said = model.example_record(), []
    with serving(model.folder, "--port", 0, said=said) as address:
        assert address.startswith("http://127.0.0.1:")
        with socket.create_connection(("127.0.0.1", httpx.URL(address).port), timeout=10) as raw:
            raw.sendall(
                b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n"
            )
            assert raw.recv(100).startswith(b"HTTP/1.1 413")
        record["events"].append({"time": None, "code": "Jane Doe", "value": "Jane Doe"})
        for path in ("/score", "/fhir?encounter=Jane"):
            httpx.post(address + path, json=record, trust_env=False)
        if browser := shutil.which("chromium"):
            tried_in_a_browser(browser, address, model)
    assert said[0].count("\n") == 1
    assert "Jane" not in said[0]


def tried_in_a_browser(browser, address, model):
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{address}/docs")
        page.locator(".opblock-summary-control").first.click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        shown = page.locator(".live-responses-table").inner_text()
    assert str(model.score(model.example_record())["risk"]) in shown
    assert all(url.startswith((address, "data:", "blob:")) for url in requests)
