"""The dashboard over plain HTTP, as a browser without scripts would use it."""

import html
import re

import httpx

from tests.harness.cluster import checked


class Visitor(httpx.Client):
    def __init__(self, url):
        limits = httpx.Limits(keepalive_expiry=1)
        super().__init__(
            base_url=url, follow_redirects=True, timeout=60, limits=limits, trust_env=False, verify=False
        )

    def sign_in(self, token):
        reply = self.post("sign-in", data={"proof": self.proof("sign-in"), "token": token})
        assert reply.is_success, words(reply)
        return self

    def text(self, path):
        """The HTML of a page that must be there."""
        reply = checked(self.get(path))
        assert not reply.history, f"{path} led to {reply.url}"
        return reply.text

    def words(self, path):
        return words(self.text(path))

    def proof(self, path="jobs/new"):
        return re.search(r'name="proof" value="(\w+)"', self.text(path))[1]

    def send_form(self, to, /, **fields):
        return self.post(to, data={"proof": self.proof(), **fields})

    def edit(self, path, /, **fields):
        """Open a page, change some fields of its form, and save it."""
        return self.post(path, data=self.form(path) | fields)

    def form(self, path):
        """What a page's fields hold as it arrives."""
        page = self.text(path)
        pairs = re.findall(r'<input [^>]*?name="(\w+)"[^>]*? value="([^"]*)"', page)
        pairs += re.findall(r'(?s)<textarea [^>]*?name="(\w+)"[^>]*>\n(.*?)</textarea>', page)
        pairs += [
            (name, "on")
            for name in re.findall(r'<input type="checkbox"[^>]*?name="(\w+)"[^>]* checked', page)
        ]
        pairs += re.findall(r'(?s)<select [^>]*?name="(\w+)"(?:(?!</select>).)*?value="(\w*)" selected', page)
        return {name: html.unescape(value) for name, value in pairs}


def words(page):
    """The text of a page's main part, with single spaces."""
    main = getattr(page, "text", page).partition("<main")[2].partition(">")[2].partition("</main>")[0]
    spaced = re.sub(r"</(td|th|li|p|div|h\d|dt|dd|strong)>", " ", main)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())
