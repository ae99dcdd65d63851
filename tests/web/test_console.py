"""The console in a real browser, in front of the real command."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.programs import package, program
from tests.web.support import POLICY

ARGS = {"order": "<img src=x>p\u0430y\u202e", "amount": 500}


def test_a_newcomer_approves_a_call_and_an_admin_freezes(embedded):
    playwright, chromium = package("playwright.sync_api"), program("chromium")
    expect, gate, faults = playwright.expect, embedded.connect(POLICY), []
    expect.set_options(timeout=15_000)

    def agent():
        with gate.run("bot", wait=20) as run:
            embedded.call(run, "refund", ARGS)

    command = [sys.executable, "-m", "callgate", "serve", "--port", "0"]
    server = subprocess.Popen(command, env=embedded.env, stdout=subprocess.PIPE, text=True)
    try:
        printed = "".join(server.stdout.readline() for _ in range(3))
        assert gate.connection  # the policy comes only now
        links = dict(re.findall(r"  (\w+) .*: (http\S+)", printed + server.stdout.readline()))
        with playwright.sync_playwright() as driver, ThreadPoolExecutor() as pool:
            page = driver.chromium.launch(executable_path=chromium).new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda message: faults.append(message.text))
            page.goto(links["dana"])
            expect(page.get_by_text("Nothing is waiting")).to_be_visible()
            assert "token" not in page.url
            pool.submit(agent)
            expect(page.locator(".review .json")).to_contain_text("<img src=x>p\u0430U+0430yU+202E")
            assert embedded.effects() == []
            page.keyboard.press("a")
            page.keyboard.press("Enter")
            page.get_by_text("Follow the run").click()
            expect(page.locator(".artifact .check")).to_have_count(5)
            expect(page.locator(".call .badge")).to_have_text("succeeded")
            assert embedded.effects() == [ARGS]
            page.locator(".check summary").first.click()
            page.locator(".cite").first.click()
            expect(page.locator(".step[open]")).to_contain_text("Ledger entry")

            embedded.apply(POLICY.replace("> 200", "> 300"))
            page.goto(links["admin"])
            expect(page.locator(".who")).to_contain_text("admin")
            page.keyboard.press("4")
            expect(page.locator("ins")).to_contain_text("> 300")
            page.get_by_role("button", name="Freeze…").click()
            page.get_by_role("button", name="Freeze", exact=True).click()
            expect(page.locator("#banners")).to_contain_text("Frozen")
            assert faults == []
    finally:
        server.terminate()
        server.communicate()
