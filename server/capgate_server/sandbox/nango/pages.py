"""The stand-in's HTML pages, each of which says what it is."""

from html import escape

from aiohttp import web

_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>{title} (stand-in)</title>
<body style="font-family: sans-serif; max-width: 40em; margin: 3em auto">
<h1>{title}</h1>
{content}
<hr>
<p>This is capgate's stand-in for Nango and Slack. Its workspaces are made up.</p>
</html>
"""


def page(title: str, *content: str, status: int = 200) -> web.Response:
    html = _PAGE.format(title=escape(title), content="\n".join(content))
    return web.Response(text=html, content_type="text/html", status=status)


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def link(text: str, url: object) -> str:
    return f'<p><a href="{escape(str(url))}">{escape(text)}</a></p>'
