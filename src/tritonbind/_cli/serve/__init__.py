"""`tritonbind serve`."""

import sys
from collections.abc import Sequence

from ... import TritonError
from .. import CommandError
from .flags import Flags, UsageError


def main(argv: Sequence[str], prog: str) -> int:
    try:
        flags = Flags(argv, prog)
        from .running import run  # It needs the extra, and --help does not.

        run(flags)
    except UsageError as error:
        print(f"{prog}: error: {error} (see --help)", file=sys.stderr)
        return 2
    except OSError as error:
        raise CommandError(error.strerror or str(error)) from None
    except (TritonError, ModuleNotFoundError, ValueError, OverflowError) as error:
        raise CommandError(str(error)) from None
    return 0
