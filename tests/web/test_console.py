"""The console in a real browser, in front of the real command."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from callgate import NotPermitted
from callgate.records.events import Intent, Result
from tests.support.programs import package, program
from tests.web.support import LARGE, POLICY, SMALL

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


def test_rejecting_and_settling_on_a_phone_in_the_dark(served, tmp_path):
    playwright, world, faults = package("playwright.sync_api"), served.world, []
    expect = playwright.expect
    expect.set_options(timeout=15_000)
    run = served.gate.run("bot", id="<b>r</b>" + "-long" * 12, request="<script>alert(1)</script>")
    world.call(run, "refund", SMALL)
    served.hold(run, id="held")
    about = {"run": run.id, "call": "lost", "nonce": bytes(16)}
    world.send(served.gate, "bot", Intent(tool="refund", **about), b'{"order":"o-2","amount":100}')
    world.send(served.gate, "bot", Result(status="unknown", **about))

    def fits(name):
        page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
        return page.evaluate("() => document.documentElement.scrollWidth") <= 375

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 375, "height": 740}, color_scheme="dark", has_touch=True)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.goto(served.server.link("dana"))
        expect(page.locator("blockquote")).to_have_text("<script>alert(1)</script>")
        assert fits("approvals")
        shades = page.evaluate("() => ['backgroundColor', 'color'].map((n) => getComputedStyle(document.body)[n])")
        paper, ink = (max(map(int, re.findall(r"\d+", each))) for each in shades)
        assert 0 < paper < 60 < 200 < ink
        page.get_by_label("Note").fill("Too much")
        page.get_by_role("button", name="Reject").tap()
        expect(page.locator(".review .needs")).to_contain_text("rejected by dana: Too much")
        with pytest.raises(NotPermitted):
            world.call(run, "refund", LARGE, id="held")

        page.goto(served.server.admin_link())
        expect(page.locator("#bar")).to_contain_text("all scopes")
        page.get_by_role("link", name="Overview").tap()
        expect(page.locator(".tile strong")).to_have_text(["0", "1", "2", "0"])
        expect(page.locator(".plot")).to_have_attribute("aria-label", re.compile("1 held"))
        expect(page.locator(".bars").first).to_contain_text("100 of 1000")
        assert fits("overview")
        page.locator(".earlier a").tap()
        page.get_by_role("button", name="Settle").tap()
        page.get_by_role("button", name="It failed").tap()
        expect(page.locator(".call .badge")).to_have_text(["succeeded", "rejected", "failed"])
        assert fits("run")
        assert (faults, page.locator("main b, main script").count(), world.effects()) == ([], 0, [SMALL])
