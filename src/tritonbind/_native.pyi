"""The compiled extension. Only `Output` is public, as `tritonbind.capi.Output`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, final, type_check_only

import numpy
import numpy.typing
from typing_extensions import Buffer, CapsuleType, disjoint_base

from _tritonbind_model.port import Details
from tritonbind.capi import (
    DataType,
    InferenceTrace,
    MemoryType,
    ResponseAllocator,
    Server,
    ServerOptions,
)

capi: ModuleType

_Response = TypeVar("_Response")
_View = TypeVar("_View", bound=TensorView)

@type_check_only
class NativeType(type): ...

@type_check_only
class SupportsDLPack(Protocol):
    @property
    def __dlpack__(self) -> Callable[..., object]: ...

@type_check_only
class SupportsCudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

TensorSource: TypeAlias = Buffer | SupportsDLPack | SupportsCudaArray | CapsuleType

@disjoint_base
class TensorView(metaclass=NativeType):
    def __init__(
        self,
        data_type: DataType,
        shape: Sequence[int],
        source: TensorSource | int,
        size: int | None = None,
        memory_type: MemoryType | None = None,
        memory_type_id: int | None = None,
        owner: object = None,
        read_only: bool = False,
    ) -> None: ...
    @property
    def data_type(self) -> DataType:
        """The type of the elements."""
    @data_type.setter
    def data_type(self, data_type: DataType) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension. Elements lie in row-major order."""
    @shape.setter
    def shape(self, shape: Sequence[int]) -> None: ...
    @property
    def data_ptr(self) -> int:
        """The address of the first byte."""
    @property
    def size(self) -> int:
        """The number of bytes."""
    @property
    def memory_type(self) -> MemoryType:
        """Where the data lies."""
    @property
    def memory_type_id(self) -> int:
        """The number of the GPU, or 0."""
    @property
    def read_only(self) -> bool:
        """Whether the memory came from an object that must not be written to."""
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Output(TensorView):
    """One output of a response. It and any view of it keep the memory alive.

    The buffer protocol gives BYTES and BF16 as flat bytes. Unpacking gives the C function's
    results: name, data type, shape, address, byte size, memory type and its id, and then `userp`
    if a Python allocator made the buffer.
    """

    @property
    def name(self) -> str:
        """The output's name."""
    @property
    def userp(self) -> object:
        """The `buffer_userp` that a Python allocator returned, or None."""
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, index: int | slice, /) -> Any: ...
    def __array__(
        self, dtype: numpy.typing.DTypeLike | None = None, *, copy: bool | None = None
    ) -> numpy.typing.NDArray[Any]: ...

@final
class Waker(metaclass=NativeType):
    def __init__(self) -> None: ...
    def fileno(self) -> int: ...
    def take_tokens(self) -> list[int]: ...

@final
class ResponseFactory(Generic[_Response], metaclass=NativeType):
    def __init__(
        self,
        response_type: type[_Response],
        tensor_type: type[TensorView],
        classification_type: Callable[[int, float, str | None], object],
        model_at: Callable[[int], object],
        /,
    ) -> None: ...

@disjoint_base
class ChannelEnd(metaclass=NativeType):
    def watch(self, waker: Waker, token: int, /) -> bool:
        """Have `token` sent when this end can go on. False if it already can."""
    def unwatch(self, token: int, /) -> None: ...

@final
class Stream(ChannelEnd):
    def take(self, factory: ResponseFactory[_Response], timeout: float | None) -> _Response | None:
        """The next response, or None if the time is up or the stream is finished."""
    @property
    def finished(self) -> bool: ...
    def cancel(self) -> None: ...
    def close(self) -> None:
        """Cancel, and discard what is unread."""

def call_paced(send: Callable[[], object], /) -> ChannelEnd | None:
    """Call `send`, which then waits for no `max_buffered`. Returns what it would have waited on."""

@final
class Window(ChannelEnd):
    """The rows of one `Model.map`. For one thread at a time."""

    def __init__(
        self,
        server: Server,
        model_name: str,
        model_version: int,
        convert: Callable[[str, Any], TensorView],
        settings: RequestSettings,
        allocator: ResponseAllocator | None,
        concurrency: int,
        is_ordered: bool,
        is_relayed: bool,
        batch_size: int,
        /,
    ) -> None: ...
    def add(self, row: object, /) -> None: ...
    def flush(self) -> None:
        """Submit the rows that wait for their burst."""
    def end(self) -> None: ...
    def take(
        self,
        factory: ResponseFactory[_Response],
        rows: Iterator[object] | None,
        wait: bool,
        /,
    ) -> _Response | None:
        """Add rows until an answer is due. None if it is empty, or that would mean to `wait`."""
    def __len__(self) -> int: ...
    def close(self) -> None: ...

@final
class RequestSettings(metaclass=NativeType):
    def __init__(
        self,
        *,
        request_id: str = "",
        flags: int = 0,
        correlation_id: int | str = 0,
        priority: int = 0,
        timeout: int = 0,
        parameters: dict[str, Any] = ...,
        outputs: Iterable[str] = (),
        computes_all: bool = False,
        top_k: dict[str, int] = ...,
        is_batched: bool = False,
        max_buffered: int = 0,
        submit_may_block: bool = False,
        has_cached_steps: bool = False,
        bytes_tell_steps: bool = False,
        has_deadline: bool = False,
        lends_inputs: bool = False,
        buffer_types: dict[str, DataType] = ...,
        has_parallel_steps: bool = False,
        has_own_steps: bool = False,
        has_only_own_steps: bool = False,
        queues: Sequence[tuple[str, int]] = (),
        sequences: Sequence[tuple[str, int]] = (),
    ) -> None: ...

def is_own_model(server: Server, name: str, /) -> bool: ...

@disjoint_base
class TraceParent(metaclass=NativeType): ...

@final
class BackendRequest(TraceParent):
    """A request that the extension serves as a backend: a `Served` of the port."""

    wants_reschedule: bool
    def details(self) -> Details: ...
    def take_inputs(self, raw_type: Callable[..., object], /) -> list[tuple[str, Any]]: ...
    def take_raw_inputs(self, largest_copy: int, /) -> list[tuple[str, Any]]: ...
    def answer(
        self, reply: object, cause: Callable[[Exception], None] | None = None, /
    ) -> None: ...
    def send(self, reply: object, is_final: bool, /) -> None: ...
    def is_cancelled(self) -> bool: ...
    @property
    def is_open(self) -> bool: ...

@final
class Burst(metaclass=NativeType):
    """Requests that are submitted together. For one thread at a time."""

    def __init__(self) -> None: ...
    def __len__(self) -> int: ...
    def submit(self, seconds: float, /) -> bool:
        """Then wait so long for the answer of the last request. False if none came."""

def submit(
    server: Server,
    model_name: str,
    model_version: int,
    inputs: dict[str, Any],
    convert: Callable[[str, Any], TensorView],
    settings: RequestSettings,
    burst: Burst | None = None,
    allocator: ResponseAllocator | None = None,
    trace: InferenceTrace | None = None,
    parent: TraceParent | None = None,
    second_reader: Callable[[Stream], object] | None = None,
) -> Stream:
    """Submit a request, or if it has no trace, leave that to the `burst`.

    `convert` gets the inputs that are neither tensors nor plain arrays. `parent` lends a child
    trace. `second_reader` is given a stream of the same responses.
    """

def array_over(view: TensorView, /) -> numpy.typing.NDArray[Any] | None:
    """An array that shares the memory. None for BYTES, BF16 and GPU memory."""

def lend_array(type: type[_View], array: object) -> _View | None:
    """A view of an ordinary, contiguous NumPy array. None for anything else."""

def is_tensor_source(object: object) -> bool: ...
def import_tensor(type: type[_View], source: TensorSource, in_place: bool = False) -> _View: ...
def encode_bytes(type: type[_View], elements: list[Any], shape: Sequence[int]) -> _View: ...
def decode_bytes(tensor: TensorView, as_text: bool = False) -> list[Any]: ...
def bare_server_options() -> ServerOptions:
    """As C makes them: no runtime directories, and retry count and peer access uninitialised."""

def stop_timeout(address: int, /) -> int | None:
    """The seconds that the stop of that server may take; None unless it has begun."""

def exit_timeout(address: int, /) -> int | None: ...
def server_at(address: int, /) -> Server | None: ...
def start_server(
    options: ServerOptions, *, exit_timeout: int, has_strict_readiness: bool, is_fixed: bool
) -> Server:
    """A fixed server refuses loads and unloads, but through its `manager`."""

def manager(server: Server, /) -> Server: ...
def require_load_allowed(server: Server, /) -> None:
    """Raise what a load would be refused with, whatever its model."""

def note_failed_reload(server: Server, /) -> None:
    """Triton's stop would wait in vain for the model that failed."""

def forget_sequences(server: Server, model: str, /) -> None: ...
def address_of(server: Server, /) -> int:
    """As `server_at` takes it. Unlike `_ptr`, it keeps nothing alive."""

def remove_model_folder(path: bytes, /) -> None:
    """Remove a file, link or tree, at a moment when Triton is not listing its repositories."""

def model_index(server: Server, /) -> list[Any]:
    """Triton's index, with the models that have no folder."""

def guard_timeouts() -> dict[str, int]:
    """How often each guard that waits for a time has given up."""

def in_callback() -> bool: ...
def call_as_callback(function: Callable[[], object], /) -> None:
    """Within it, a stop only begins, since it could be waiting for this very thread."""

def set_hooks(
    *,
    open_library: Callable[[], int],
    default_directories: Callable[[], dict[str, str]],
    export_of: Callable[[Any], object],
    allocate_gpu_memory: Callable[[int, int], object],
    synchronize_gpu: Callable[[int], None],
    copy_gpu_memory: Callable[[int, int, int, int], None],
    host_model: Callable[[str, int, bytes, bytes, str, int], object],
    prefers_cpu: Callable[[str], bool],
) -> None:
    """The functions are held weakly."""

def stop_servers() -> None:
    """Cancel and stop every server, and let no other start."""

def close_interpreter(reports_leaks: bool, /) -> None:
    """Shut Triton's threads out of Python, and choose how the process ends."""

def flights_in_progress(server: Server, /) -> int: ...
def missing_functions() -> list[str]: ...
def uncalled_functions() -> list[str]: ...
