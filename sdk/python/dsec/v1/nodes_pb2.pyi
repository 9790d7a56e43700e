from dsec.v1 import endings_pb2 as _endings_pb2
from dsec.v1 import sandboxes_pb2 as _sandboxes_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

ADMISSION_CORDONED: Admission
ADMISSION_DRAINING: Admission
ADMISSION_OPEN: Admission
ADMISSION_PRESSED: Admission
ADMISSION_STALLED: Admission
DESCRIPTOR: _descriptor.FileDescriptor
NODE_STATE_ALIVE: NodeState
NODE_STATE_FENCED: NodeState
NODE_STATE_SILENT: NodeState
NODE_STATE_SUSPECT: NodeState

class Activity(_message.Message):
    __slots__ = ["bucket_bounds_us", "creates", "endings", "execs", "refused_creates", "steps", "uptime_ms"]
    BUCKET_BOUNDS_US_FIELD_NUMBER: _ClassVar[int]
    CREATES_FIELD_NUMBER: _ClassVar[int]
    ENDINGS_FIELD_NUMBER: _ClassVar[int]
    EXECS_FIELD_NUMBER: _ClassVar[int]
    REFUSED_CREATES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    UPTIME_MS_FIELD_NUMBER: _ClassVar[int]
    bucket_bounds_us: _containers.RepeatedScalarFieldContainer[int]
    creates: _containers.RepeatedCompositeFieldContainer[CreateTotals]
    endings: _containers.RepeatedCompositeFieldContainer[EndingCount]
    execs: _containers.RepeatedCompositeFieldContainer[ResultCount]
    refused_creates: int
    steps: _containers.RepeatedCompositeFieldContainer[ResultCount]
    uptime_ms: int
    def __init__(self, uptime_ms: _Optional[int] = ..., creates: _Optional[_Iterable[_Union[CreateTotals, _Mapping]]] = ..., bucket_bounds_us: _Optional[_Iterable[int]] = ..., refused_creates: _Optional[int] = ..., endings: _Optional[_Iterable[_Union[EndingCount, _Mapping]]] = ..., execs: _Optional[_Iterable[_Union[ResultCount, _Mapping]]] = ..., steps: _Optional[_Iterable[_Union[ResultCount, _Mapping]]] = ...) -> None: ...

class CreateTotals(_message.Message):
    __slots__ = ["backend", "buckets", "faults", "ready", "rejected", "times"]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    backend: str
    buckets: _containers.RepeatedScalarFieldContainer[int]
    faults: int
    ready: int
    rejected: int
    times: _sandboxes_pb2.StartTimes
    def __init__(self, backend: _Optional[str] = ..., ready: _Optional[int] = ..., faults: _Optional[int] = ..., rejected: _Optional[int] = ..., times: _Optional[_Union[_sandboxes_pb2.StartTimes, _Mapping]] = ..., buckets: _Optional[_Iterable[int]] = ...) -> None: ...

class DrainRequest(_message.Message):
    __slots__ = ["node", "undo"]
    NODE_FIELD_NUMBER: _ClassVar[int]
    UNDO_FIELD_NUMBER: _ClassVar[int]
    node: str
    undo: bool
    def __init__(self, node: _Optional[str] = ..., undo: bool = ...) -> None: ...

class EndingCount(_message.Message):
    __slots__ = ["blame", "cause", "count"]
    BLAME_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    blame: _endings_pb2.Blame
    cause: _endings_pb2.SandboxCause
    count: int
    def __init__(self, cause: _Optional[_Union[_endings_pb2.SandboxCause, str]] = ..., blame: _Optional[_Union[_endings_pb2.Blame, str]] = ..., count: _Optional[int] = ...) -> None: ...

class FenceRequest(_message.Message):
    __slots__ = ["node"]
    NODE_FIELD_NUMBER: _ClassVar[int]
    node: str
    def __init__(self, node: _Optional[str] = ...) -> None: ...

class GossipTraffic(_message.Message):
    __slots__ = ["malformed", "received", "received_bytes", "replayed", "sent", "sent_bytes", "unauthenticated"]
    MALFORMED_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    SENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    UNAUTHENTICATED_FIELD_NUMBER: _ClassVar[int]
    malformed: int
    received: int
    received_bytes: int
    replayed: int
    sent: int
    sent_bytes: int
    unauthenticated: int
    def __init__(self, sent: _Optional[int] = ..., received: _Optional[int] = ..., sent_bytes: _Optional[int] = ..., received_bytes: _Optional[int] = ..., unauthenticated: _Optional[int] = ..., replayed: _Optional[int] = ..., malformed: _Optional[int] = ...) -> None: ...

class ImageTraffic(_message.Message):
    __slots__ = ["cache_bytes", "cache_hits", "cache_misses", "cache_written_bytes", "failing_ms", "fetched_bytes", "mounted_layers", "touched_bytes", "waited_ms"]
    CACHE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CACHE_HITS_FIELD_NUMBER: _ClassVar[int]
    CACHE_MISSES_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    FAILING_MS_FIELD_NUMBER: _ClassVar[int]
    FETCHED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MOUNTED_LAYERS_FIELD_NUMBER: _ClassVar[int]
    TOUCHED_BYTES_FIELD_NUMBER: _ClassVar[int]
    WAITED_MS_FIELD_NUMBER: _ClassVar[int]
    cache_bytes: int
    cache_hits: int
    cache_misses: int
    cache_written_bytes: int
    failing_ms: int
    fetched_bytes: int
    mounted_layers: int
    touched_bytes: int
    waited_ms: int
    def __init__(self, fetched_bytes: _Optional[int] = ..., touched_bytes: _Optional[int] = ..., cache_written_bytes: _Optional[int] = ..., cache_bytes: _Optional[int] = ..., mounted_layers: _Optional[int] = ..., cache_hits: _Optional[int] = ..., cache_misses: _Optional[int] = ..., waited_ms: _Optional[int] = ..., failing_ms: _Optional[int] = ...) -> None: ...

class ListNodesRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListNodesResponse(_message.Message):
    __slots__ = ["nodes"]
    NODES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    def __init__(self, nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ["activity", "address", "admission", "admission_detail", "backends", "cloud", "cpu_pressure", "devices", "devices_held", "disk_bytes", "disk_free_bytes", "disk_reserve_bytes", "front_only", "gossip", "hostname", "id", "images", "labels", "max_sandboxes", "max_spares", "memory_pressure", "memory_used", "sandboxes", "spares", "starting", "state", "tearing_down", "usage", "version"]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ADMISSION_DETAIL_FIELD_NUMBER: _ClassVar[int]
    ADMISSION_FIELD_NUMBER: _ClassVar[int]
    BACKENDS_FIELD_NUMBER: _ClassVar[int]
    CLOUD_FIELD_NUMBER: _ClassVar[int]
    CPU_PRESSURE_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    DEVICES_HELD_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_RESERVE_BYTES_FIELD_NUMBER: _ClassVar[int]
    FRONT_ONLY_FIELD_NUMBER: _ClassVar[int]
    GOSSIP_FIELD_NUMBER: _ClassVar[int]
    HOSTNAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    MAX_SANDBOXES_FIELD_NUMBER: _ClassVar[int]
    MAX_SPARES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_PRESSURE_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    SANDBOXES_FIELD_NUMBER: _ClassVar[int]
    SPARES_FIELD_NUMBER: _ClassVar[int]
    STARTING_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TEARING_DOWN_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    activity: Activity
    address: str
    admission: Admission
    admission_detail: str
    backends: _containers.RepeatedScalarFieldContainer[str]
    cloud: bool
    cpu_pressure: int
    devices: _containers.RepeatedScalarFieldContainer[str]
    devices_held: _containers.RepeatedScalarFieldContainer[str]
    disk_bytes: int
    disk_free_bytes: int
    disk_reserve_bytes: int
    front_only: bool
    gossip: GossipTraffic
    hostname: str
    id: str
    images: ImageTraffic
    labels: _containers.RepeatedScalarFieldContainer[str]
    max_sandboxes: int
    max_spares: int
    memory_pressure: int
    memory_used: int
    sandboxes: int
    spares: int
    starting: int
    state: NodeState
    tearing_down: int
    usage: NodeUsage
    version: str
    def __init__(self, id: _Optional[str] = ..., hostname: _Optional[str] = ..., version: _Optional[str] = ..., backends: _Optional[_Iterable[str]] = ..., sandboxes: _Optional[int] = ..., max_sandboxes: _Optional[int] = ..., tearing_down: _Optional[int] = ..., spares: _Optional[int] = ..., max_spares: _Optional[int] = ..., images: _Optional[_Union[ImageTraffic, _Mapping]] = ..., state: _Optional[_Union[NodeState, str]] = ..., admission: _Optional[_Union[Admission, str]] = ..., admission_detail: _Optional[str] = ..., address: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., devices: _Optional[_Iterable[str]] = ..., devices_held: _Optional[_Iterable[str]] = ..., front_only: bool = ..., cloud: bool = ..., memory_used: _Optional[int] = ..., cpu_pressure: _Optional[int] = ..., memory_pressure: _Optional[int] = ..., starting: _Optional[int] = ..., gossip: _Optional[_Union[GossipTraffic, _Mapping]] = ..., usage: _Optional[_Union[NodeUsage, _Mapping]] = ..., activity: _Optional[_Union[Activity, _Mapping]] = ..., disk_bytes: _Optional[int] = ..., disk_free_bytes: _Optional[int] = ..., disk_reserve_bytes: _Optional[int] = ...) -> None: ...

class NodeUsage(_message.Message):
    __slots__ = ["cache_bytes", "core_scheduling", "cores_apart", "cpus", "evictions", "freezes", "held", "machine_pauses", "memory_budget_bytes", "memory_bytes", "memory_room_bytes", "millicpus", "partition_changes", "reclaim_backoffs", "reclaimed_bytes", "reclaims", "refusals", "weight_changes"]
    CACHE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CORES_APART_FIELD_NUMBER: _ClassVar[int]
    CORE_SCHEDULING_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    EVICTIONS_FIELD_NUMBER: _ClassVar[int]
    FREEZES_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    MACHINE_PAUSES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BUDGET_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_ROOM_BYTES_FIELD_NUMBER: _ClassVar[int]
    MILLICPUS_FIELD_NUMBER: _ClassVar[int]
    PARTITION_CHANGES_FIELD_NUMBER: _ClassVar[int]
    RECLAIMED_BYTES_FIELD_NUMBER: _ClassVar[int]
    RECLAIMS_FIELD_NUMBER: _ClassVar[int]
    RECLAIM_BACKOFFS_FIELD_NUMBER: _ClassVar[int]
    REFUSALS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_CHANGES_FIELD_NUMBER: _ClassVar[int]
    cache_bytes: int
    core_scheduling: bool
    cores_apart: int
    cpus: int
    evictions: int
    freezes: int
    held: int
    machine_pauses: int
    memory_budget_bytes: int
    memory_bytes: int
    memory_room_bytes: int
    millicpus: int
    partition_changes: int
    reclaim_backoffs: int
    reclaimed_bytes: int
    reclaims: int
    refusals: int
    weight_changes: int
    def __init__(self, memory_budget_bytes: _Optional[int] = ..., memory_room_bytes: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., cache_bytes: _Optional[int] = ..., millicpus: _Optional[int] = ..., cpus: _Optional[int] = ..., cores_apart: _Optional[int] = ..., core_scheduling: bool = ..., held: _Optional[int] = ..., refusals: _Optional[int] = ..., reclaims: _Optional[int] = ..., reclaimed_bytes: _Optional[int] = ..., reclaim_backoffs: _Optional[int] = ..., freezes: _Optional[int] = ..., machine_pauses: _Optional[int] = ..., evictions: _Optional[int] = ..., weight_changes: _Optional[int] = ..., partition_changes: _Optional[int] = ...) -> None: ...

class ResultCount(_message.Message):
    __slots__ = ["blame", "cause", "count"]
    BLAME_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    blame: _endings_pb2.Blame
    cause: _endings_pb2.ExecCause
    count: int
    def __init__(self, cause: _Optional[_Union[_endings_pb2.ExecCause, str]] = ..., blame: _Optional[_Union[_endings_pb2.Blame, str]] = ..., count: _Optional[int] = ...) -> None: ...

class NodeState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Admission(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
