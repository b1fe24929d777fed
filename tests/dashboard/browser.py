"""Real Chromium, watched for errors and for requests to other hosts."""

import contextlib

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=120_000)

# The last such flag wins, so it repeats those of Playwright's that bear on tests or reach for the network.
_FEATURES_OFF = [
    *("AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"),
    *("DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "LensOverlay"),
    *("MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PaintHolding", "PreconnectToSearch"),
    # Each window would otherwise load pages of its own for an address bar that nobody sees.
    *("PreloadTopChromeWebUI", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "WebUIOmniboxPopup"),
]
_ARGUMENTS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    f"--disable-features={','.join(_FEATURES_OFF)}",
    "--disable-gpu",  # Drawing straight on the CPU costs less than emulating a GPU.
]


@contextlib.contextmanager
def browser_at(path):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_ARGUMENTS)


@contextlib.contextmanager
def watched(browser, url, **options):
    """A context that fails on leaving if any page complained. `context.expected` lists words to excuse."""
    complaints = []
    with browser.new_context(**options) as context:
        context.expected = []
        context.set_default_timeout(120_000)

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
