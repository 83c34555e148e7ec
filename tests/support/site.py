"""A service with some finished jobs and no worker, so that a job stays as a test leaves it, and ways to use its app."""

import re
from contextlib import contextmanager
from types import SimpleNamespace

from playwright.sync_api import expect

from tests.support import audits
from tests.support.samples import encoded, finish, lines, npz, parts, zipped
from tests.support.servers import Stack
from uace_service.store import keys, listing, tables

MARKUP = "<img src=x onerror=alert(1)>"
PROBE = audits.probe(120, together=0.7)
NAMES = [f"{name.partition('/')[0]}/{MARKUP}{row}.png" for row, name in enumerate(PROBE.names)]
RULE = {"expect": "not_relied_on", "concept": "watermark"}
WITH_KEYS = "keys and a prefix"


def finished(backend, owner, leaning, names=NAMES, **options):
    """A job on the first images of `PROBE`, one for each name. Its model leans this much on the watermark."""
    images = list(PROBE.images.values())[: len(names)]
    logits = audits.logits(audits.model(leaning), images)
    labels = PROBE.labels[: len(names)]
    return finish(
        backend,
        {"encoder": "demo", "name": f"{MARKUP} {leaning}"} | options,
        owner,
        activations=npz(features=logits, logits=logits, images=names, labels=labels, class_names=[MARKUP, "b"]),
        dataset=zipped(dict(zip(names, map(encoded, images), strict=True))),
        concepts=lines(["watermark", "red", "blue"]),
    )


@contextmanager
def served(folder, *, with_keys):
    prefix = "/tools/uace" if with_keys else ""
    with Stack(folder, **({"path_prefix": prefix} if prefix else {})) as stack:
        backend = stack.start(worker=False).backend
        owner = "ann" if with_keys else "local"
        yield SimpleNamespace(
            stack=stack,
            backend=backend,
            db=backend.db,
            url=stack.url + prefix,
            key=keys.create(backend.db, owner) if with_keys else None,
            owner=owner,
            cheat=finished(backend, owner, 0.8, gates=[RULE], tags={"<b>": MARKUP}),
            honest=finished(backend, owner, 0, tags={"<b>": MARKUP}),
            foreign=finish(backend, {"name": "not hers"}, "bob", **parts()),
        )


@contextmanager
def signed_in(browser, site):
    """A page that is open on the list of jobs, with no marks stored. Any error in a script fails the test."""
    with site.db.begin() as connection:
        connection.execute(tables.marks.delete())
    context = browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB")
    context.set_default_timeout(30_000)
    expect.set_options(timeout=30_000)
    page = context.new_page()
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "beforeunload" else trouble.append(dialog))
    page.on("console", lambda said: re.search("Content.Security.Policy", said.text) and trouble.append(said.text))
    page.goto(f"{site.url}/")
    if site.key:
        sign_in(page, site.key)
    yield page
    context.close()
    assert trouble == []


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    press(page, "Sign in")
    expect(page.locator("#who")).to_have_text("ann")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def submit(page, name):
    """Press a button, and wait for the page that it leads to."""
    with page.expect_event("load"):
        press(page, name)


def follow(page, name):
    with page.expect_event("load"):
        page.get_by_role("link", name=name).first.click()


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value.path().read_bytes()


def shown_images(page):
    return page.locator(".tile img").evaluate_all("images => images.map(image => image.alt)")


def request_shown(page, site):
    """The options and files of the job whose page is open."""
    return listing.request_of(site.db, listing.get(site.db, site.owner, page.url.rpartition("/")[2]))
