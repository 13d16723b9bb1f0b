"""What a person, or a browser, would read in a page."""

import html
import re
from html.parser import HTMLParser

from werkzeug.datastructures import MultiDict


def sections(response):
    assert response.status_code == 200
    return re.findall(r'<section id="([\w-]+)"', response.text)


def words(response):
    return " ".join(html.unescape(re.sub("<.*?>", " ", response.text)).split())


def alert(response):
    return html.unescape(re.sub("<.*?>", "", re.search(r'role="alert">(.*)', response.text)[1]))


class Form(HTMLParser):
    """What a browser would send from a page's forms, untouched."""

    def __init__(self, response):
        super().__init__()
        self.fields = MultiDict({"device": (re.findall(r"<option selected>(\w+)", response.text) or ["auto"])[0]})
        for name, text in re.findall(r'<textarea[^>]* name="(.*?)".*?>\n(.*?)</textarea>', response.text, re.DOTALL):
            self.fields[name] = re.sub("\r?\n", "\r\n", html.unescape(text))
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "input" and "value" in given and (given.get("type") != "checkbox" or "checked" in given):
            self.fields.add(given["name"], given["value"].replace("\n", ""))

    def filled(self, **changes):
        return self.fields.to_dict(flat=False) | changes
