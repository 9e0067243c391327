"""The page `/docs`: Swagger UI, from the package that has its files."""

import functools
import importlib.metadata
from pathlib import Path

from .exchange import Header

# The addresses are relative, so that the page works wherever the application is mounted.
_PAGE = b"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>Models</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="models"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script src="docs/start.js"></script>
</html>
"""
_START = b"""SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#models",
  tryItOutEnabled: true,
  validatorUrl: null,
  // Docstrings are text, and not Markdown or HTML.
  plugins: [({React}) => ({components: {
    Markdown: ({source}) => React.createElement("p", {style: {whiteSpace: "pre-wrap"}}, source),
  }})],
});
"""
_POLICY = b"default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'"
_TYPES = {"": b"text/html", ".js": b"text/javascript", ".css": b"text/css"}
FILES = r"start\.js|swagger-ui-bundle\.js|swagger-ui\.css"


@functools.cache
def file(name: str) -> tuple[bytes, list[Header]]:
    """One of `FILES`, or with no name the page."""
    if (content := {"": _PAGE, "start.js": _START}.get(name)) is None:
        package = importlib.metadata.distribution("swagger-ui-py")
        content = Path(str(package.locate_file(f"swagger_ui/static/{name}"))).read_bytes()
    kind = _TYPES[Path(name).suffix] + b"; charset=utf-8"
    return content, [(b"content-type", kind), (b"content-security-policy", _POLICY)]
