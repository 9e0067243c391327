"""Replaces itself with tritonbind's aliases. Only `tritonbind.compat` puts it on the path."""

from tritonbind.compat import install

install()
