"""The web page, in a real Chromium."""

import asyncio
import re
from datetime import UTC, datetime

from playwright.async_api import expect

from tests.support.processes import until
from tests.web.site import TOKENS, files

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"


async def sign_in(page, url, name):
    await page.goto(url)
    await page.get_by_label("Token").fill(f"dummy-{name}-token")
    await page.get_by_role("button", name="Sign in").click()
    await expect(page.locator("#connection")).to_have_text("Live")


async def begin(page, label):
    await page.get_by_role("link", name=label, exact=True).click()
    dialog = page.get_by_role("dialog")
    await expect(dialog.get_by_role("heading", level=1)).to_contain_text(label)
    return dialog


async def test_a_held_deletion_is_found_read_and_approved_but_not_by_a_viewer(project, repo, page):
    repo.commit(files("web", a="1", b="1", c="workers = 2\n") | files("api", z="1"))
    project.configure(tokens=TOKENS)
    project.start()
    project.wait_for("apps/web", state="synced")
    await sign_in(page, project.url, "watcher")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Everything matches git")

    repo.commit(files("web", a=None, b=None, c="workers = 8\n"), "Retire a and b")
    first_row = page.locator("tbody tr").first
    await expect(first_row).to_contain_text(re.compile(r"Held\s+apps/web.*Retire a and b", re.S))
    await first_row.get_by_role("link", name="apps/web").click()
    await expect(page.locator("#state")).to_have_text("Held")
    await expect(page.locator(".actions")).to_have_count(0)
    form = {
        "csrf": await page.locator("[name=csrf]").get_attribute("value"),
        "digest": project.status("apps/web")["digest"],
        "reason": "mine",
        "to": "HEAD~1",
    }
    for verb in ("sync", "approve", "pause", "resume", "rollback"):
        reply = await page.request.post(f"{project.url}/steer/{verb}/apps/web", form=form)
        assert reply.status == 403 and "read-only access" in await reply.text()
    assert (project.host / "a").exists()

    await page.get_by_label("Account").click()
    await page.get_by_role("button", name="Sign out").click()
    await sign_in(page, project.url, "admin")
    await page.get_by_role("link", name="apps/web").click()
    await expect(page.locator("#plan summary")).to_have_text(
        [re.compile(text) for text in (r"delete\s+File/", r"delete\s+File/", r"update\s+File/c")]
    )
    await expect(page.locator("#plan .added")).to_contain_text("workers = 8")
    await page.evaluate("window.isSamePage = true")
    dialog = await begin(page, "Approve")
    await expect(dialog).to_contain_text("1 to update, 2 to delete")
    await page.keyboard.press("Enter")  # The focus must not start on the button.
    assert (project.host / "a").exists()
    await dialog.get_by_role("button", name="Approve and apply").click()
    await expect(page.locator("#state .synced")).to_have_text("Synced")
    await expect(page.locator("#timeline")).to_contain_text("by admin")
    await expect(dialog).to_be_hidden()
    assert await page.evaluate("window.isSamePage")
    assert sorted(path.name for path in project.host.iterdir()) == ["c", "z"]


async def test_each_action_shows_what_it_will_do_and_then_does_it(site, page):
    await site.start()
    await site.push(files("web", a="2\n"))
    await sign_in(page, f"{site.url}/stacks/apps/web", "web")
    state, file = page.locator("#state"), site.host / "a"

    dialog = await begin(page, "Pause")
    await dialog.get_by_label("Reason").fill(HOSTILE)
    await page.keyboard.press("Enter")
    await expect(page.locator("#why")).to_contain_text(f"web paused it: {HOSTILE}")
    await site.push(files("web", a=f"{HOSTILE}\u202e\n"), HOSTILE)
    await begin(page, "Resume")
    await expect(dialog.locator(".added")).to_contain_text(f"{HOSTILE}\\u202e")
    assert file.read_text() == "2\n"
    await dialog.get_by_role("button", name="Resume").click()
    await expect(state).to_have_text("Synced")
    await expect(page.locator("#timeline")).to_contain_text(f"test: {HOSTILE}")
    await expect(page.locator("main img, main script")).to_have_count(0)

    site.repo.commit(files("web", a="4\n"))
    await begin(page, "Sync")
    await expect(dialog.locator(".added")).to_contain_text("4")
    await dialog.get_by_role("button", name="Sync").click()
    await expect(dialog).to_be_hidden()
    assert file.read_text() == "4\n"

    await begin(page, "Roll back")
    await dialog.get_by_text("Choose another revision").click()
    await dialog.locator(".choices a").last.click()
    await expect(dialog.locator(".added")).to_have_text("+  1")
    assert file.read_text() == "4\n"
    await dialog.get_by_role("button", name="Roll back").click()
    await expect(dialog).to_be_hidden()
    await expect(state).to_have_text("Paused")
    assert file.read_text() == "1\n"


async def test_a_plan_that_changed_while_it_was_read_is_not_approved_and_a_gate_can_be_broken(
    site, page
):
    await site.start()
    await site.push(files("web", a=None, b=None))
    await sign_in(page, f"{site.url}/stacks/apps/web", "admin")
    dialog = await begin(page, "Approve")
    await site.push(files("web", c=None))
    await dialog.get_by_role("button", name="Approve and apply").click()
    await expect(dialog.get_by_role("alert")).to_contain_text("Nothing was done")
    await expect(dialog).to_contain_text("3 to delete")
    await page.keyboard.press("Enter")  # The focus has left the button.
    assert (site.host / "a").exists()

    await site.stop()
    await expect(page.locator("#connection")).to_contain_text("Offline")
    freeze = {"kind": "deny", "cron": f"0 {datetime.now(UTC).hour} * * *", "duration": "2h"}
    site.repo.commit(files("payroll", salaries="2\n"))
    await site.start(stacks={"apps": {"path": "apps/*", "windows": [freeze]}})
    await expect(page.locator("#connection")).to_have_text("Live")
    await page.goto(f"{site.url}/stacks/apps/payroll")
    await expect(page.locator("#state")).to_have_text("Waiting")
    await expect(page.locator("#why")).to_contain_text("continues by itself at")
    await begin(page, "Sync")
    await dialog.get_by_label("break glass").fill("pay day")
    await dialog.get_by_role("button", name="Sync").click()
    await expect(page.locator("#state")).to_have_text("Synced")


async def test_it_works_by_keyboard_on_a_phone_and_in_the_dark(site, page):
    long = "x" * 150
    site.repo.commit(files(long, **{long: long}))
    await site.start()
    await sign_in(page, site.url, "admin")
    await page.keyboard.press("/")
    await page.keyboard.type("PAY")
    await expect(page.locator("tbody a.item")).to_have_text(["apps/payroll"])
    await site.push({"apps/payroll/salaries.yaml": f"kind: {long}"})
    await expect(page.locator("tbody .badge")).to_have_text("Failed")
    await expect(page.get_by_role("searchbox")).to_be_focused()
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text("apps/payroll")

    await page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/", f"/stacks/apps/{long}", "/runs", "/runs/4", f"/steer/sync/apps/{long}"):
        assert (await page.goto(site.url + path)).ok
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, path

    async def brightness():
        colour = await page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    await page.emulate_media(color_scheme="dark")
    assert await brightness() < 50
    await page.get_by_label("Account").click()
    await page.get_by_role("button", name="Switch light and dark").click()
    await page.goto(site.url)
    assert await brightness() > 200


async def test_down_and_enter_wait_for_the_results_of_a_search(site, page):
    await site.start()
    await sign_in(page, site.url, "watcher")
    may_answer = asyncio.Event()

    async def delay(route):
        await may_answer.wait()
        await route.continue_()

    await page.route(re.compile(r"\?q="), delay)
    await page.keyboard.press("/")
    await page.keyboard.type("web")
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody a.item").first).to_have_text("apps/payroll")
    may_answer.set()
    await expect(page.get_by_role("heading", level=1)).to_have_text("apps/web")


async def test_the_demo_prints_a_link_that_signs_in(processes, page, tmp_path):
    processes.start("demo", "gitsync", "demo", "--keep", env={"TMPDIR": str(tmp_path)})
    link = until(lambda: re.search(r"(http://\S+#token=\S+)\n", processes.log("demo")), "a link")
    await page.goto(link[1])
    await page.get_by_role("button", name="Sign in").click()
    badges = page.locator("tbody .badge:not(.synced)")
    await expect(badges).to_have_text(["Failed", "Held", "Drifted", "Paused"])
    assert "token" not in page.url
