"""The inspector's static files."""

from importlib.resources import files

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def static_routes() -> list[Route]:
    """Make the routes for the page's files.

    They hold no data, so they need no key. Redirects are relative, since the app may be mounted under a prefix.
    """
    folder = files("stillframe.server") / "static"
    names = {"/inspector": "inspector.html", "/inspector.css": "inspector.css", "/inspector.js": "inspector.js"}
    modules = [f"inspector/{each.name}" for each in (folder / "inspector").iterdir() if each.name.endswith(".js")]
    pages: dict[str, Response] = {"/": RedirectResponse("inspector"), "/inspector/": RedirectResponse("../inspector")}
    for path, name in (names | {f"/{module}": module for module in modules}).items():
        pages[path] = Response((folder / name).read_bytes(), 200, _HEADERS, _TYPES[name.rpartition(".")[2]])
    return [Route(path, page, methods=["GET"]) for path, page in pages.items()]
