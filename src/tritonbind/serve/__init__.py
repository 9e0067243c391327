"""KServe v2 over HTTP and gRPC, for a `Server` in your own program. Needs `tritonbind[serve]`."""

from _tritonbind_model.public import adopt_classes

from .._extras import missing

try:
    from ._endpoints import Endpoints
    from ._http.app import http_app
except ModuleNotFoundError as error:
    raise missing(error, "serving needs more packages", "serve") from error

__all__ = ["Endpoints", "http_app"]

adopt_classes(__name__)
