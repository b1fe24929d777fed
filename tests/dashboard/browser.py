"""Real Chromium, watched for errors and for requests to other hosts."""

import contextlib

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=45_000)


@contextlib.contextmanager
def browser_at(path):
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[offline])


@contextlib.contextmanager
def watched(browser, url, **options):
    """A context that fails on leaving if any page complained. `context.expected` lists words to excuse."""
    complaints = []
    with browser.new_context(**options) as context:
        context.expected = []
        context.set_default_timeout(45_000)

        def on_request(request):
            if not request.url.startswith((f"{url}/", "data:")):
                complaints.append(f"asked for {request.url}")

        context.on("request", on_request)
        context.on("console", lambda line: line.type == "error" and complaints.append(line.text))
        context.on("weberror", lambda thrown: complaints.append(f"{thrown.error}\n{thrown.error.stack}"))
        context.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        yield context
        unexpected = [each for each in complaints if not any(words in each for words in context.expected)]
        assert not unexpected, unexpected
