from dsec.v1 import endings_pb2 as _endings_pb2
from dsec.v1 import incidents_pb2 as _incidents_pb2
from dsec.v1 import networks_pb2 as _networks_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
FIRMWARE_BIOS: Firmware
FIRMWARE_UEFI: Firmware
FIRMWARE_UNSPECIFIED: Firmware
PAUSE_CAUSE_ASKED: PauseCause
PAUSE_CAUSE_EXPIRY: PauseCause
PAUSE_CAUSE_IDLE: PauseCause
PAUSE_CAUSE_JOB: PauseCause
PAUSE_CAUSE_LEASE: PauseCause
PAUSE_CAUSE_PRESSURE: PauseCause
PAUSE_CAUSE_UNSPECIFIED: PauseCause
QOS_BEST_EFFORT: Qos
QOS_LATENCY: Qos
SANDBOX_STATE_ENDED: SandboxState
SANDBOX_STATE_PAUSED: SandboxState
SANDBOX_STATE_QUEUED: SandboxState
SANDBOX_STATE_RUNNING: SandboxState
SANDBOX_STATE_STARTING: SandboxState
SANDBOX_STATE_STOPPING: SandboxState
SANDBOX_STATE_UNREACHABLE: SandboxState
SANDBOX_STATE_UNSPECIFIED: SandboxState

class CreateRequest(_message.Message):
    __slots__ = ["count", "key", "queue_ms", "spec"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    QUEUE_MS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    count: int
    key: str
    queue_ms: int
    spec: SandboxSpec
    def __init__(self, spec: _Optional[_Union[SandboxSpec, _Mapping]] = ..., count: _Optional[int] = ..., key: _Optional[str] = ..., queue_ms: _Optional[int] = ...) -> None: ...

class CreateResponse(_message.Message):
    __slots__ = ["error", "index", "sandbox"]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    error: Error
    index: int
    sandbox: Sandbox
    def __init__(self, index: _Optional[int] = ..., sandbox: _Optional[_Union[Sandbox, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class DeviceRequest(_message.Message):
    __slots__ = ["count", "kind", "shared"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    count: int
    kind: str
    shared: bool
    def __init__(self, kind: _Optional[str] = ..., count: _Optional[int] = ..., shared: bool = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ["message", "name", "retry_after_ms"]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    message: str
    name: str
    retry_after_ms: int
    def __init__(self, name: _Optional[str] = ..., message: _Optional[str] = ..., retry_after_ms: _Optional[int] = ...) -> None: ...

class ExtendRequest(_message.Message):
    __slots__ = ["id", "ttl_ms"]
    ID_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    id: str
    ttl_ms: int
    def __init__(self, id: _Optional[str] = ..., ttl_ms: _Optional[int] = ...) -> None: ...

class InspectRequest(_message.Message):
    __slots__ = ["id", "with_usage"]
    ID_FIELD_NUMBER: _ClassVar[int]
    WITH_USAGE_FIELD_NUMBER: _ClassVar[int]
    id: str
    with_usage: bool
    def __init__(self, id: _Optional[str] = ..., with_usage: bool = ...) -> None: ...

class KillRequest(_message.Message):
    __slots__ = ["ids", "labels", "page_size", "page_token"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    IDS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.ScalarMap[str, str]
    page_size: int
    page_token: str
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., labels: _Optional[_Mapping[str, str]] = ..., page_token: _Optional[str] = ..., page_size: _Optional[int] = ...) -> None: ...

class KillResponse(_message.Message):
    __slots__ = ["ids", "next_page_token", "unknown_ids", "unreachable_ids", "unreachable_nodes"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_IDS_FIELD_NUMBER: _ClassVar[int]
    UNREACHABLE_IDS_FIELD_NUMBER: _ClassVar[int]
    UNREACHABLE_NODES_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    next_page_token: str
    unknown_ids: _containers.RepeatedScalarFieldContainer[str]
    unreachable_ids: _containers.RepeatedScalarFieldContainer[str]
    unreachable_nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., unknown_ids: _Optional[_Iterable[str]] = ..., unreachable_nodes: _Optional[_Iterable[str]] = ..., unreachable_ids: _Optional[_Iterable[str]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ["include_ended", "job", "labels", "page_size", "page_token", "with_usage"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    INCLUDE_ENDED_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    WITH_USAGE_FIELD_NUMBER: _ClassVar[int]
    include_ended: bool
    job: str
    labels: _containers.ScalarMap[str, str]
    page_size: int
    page_token: str
    with_usage: bool
    def __init__(self, labels: _Optional[_Mapping[str, str]] = ..., include_ended: bool = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., job: _Optional[str] = ..., with_usage: bool = ...) -> None: ...

class ListResponse(_message.Message):
    __slots__ = ["next_page_token", "sandboxes", "unreachable_nodes"]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SANDBOXES_FIELD_NUMBER: _ClassVar[int]
    UNREACHABLE_NODES_FIELD_NUMBER: _ClassVar[int]
    next_page_token: str
    sandboxes: _containers.RepeatedCompositeFieldContainer[Sandbox]
    unreachable_nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sandboxes: _Optional[_Iterable[_Union[Sandbox, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., unreachable_nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class Sandbox(_message.Message):
    __slots__ = ["address", "created_unix_ms", "devices", "ending", "expires_unix_ms", "id", "incident_count", "incidents", "node", "pause_cause", "ports", "project", "restored_from", "spec", "start_times", "state", "usage"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CREATED_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    INCIDENTS_FIELD_NUMBER: _ClassVar[int]
    INCIDENT_COUNT_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    PAUSE_CAUSE_FIELD_NUMBER: _ClassVar[int]
    PORTS_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FROM_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    START_TIMES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    address: str
    created_unix_ms: int
    devices: _containers.RepeatedScalarFieldContainer[str]
    ending: _endings_pb2.Ending
    expires_unix_ms: int
    id: str
    incident_count: int
    incidents: _containers.RepeatedCompositeFieldContainer[_incidents_pb2.Incident]
    node: str
    pause_cause: PauseCause
    ports: _containers.RepeatedCompositeFieldContainer[_networks_pb2.PublishedPort]
    project: str
    restored_from: str
    spec: SandboxSpec
    start_times: StartTimes
    state: SandboxState
    usage: Usage
    def __init__(self, id: _Optional[str] = ..., node: _Optional[str] = ..., state: _Optional[_Union[SandboxState, str]] = ..., spec: _Optional[_Union[SandboxSpec, _Mapping]] = ..., created_unix_ms: _Optional[int] = ..., expires_unix_ms: _Optional[int] = ..., ending: _Optional[_Union[_endings_pb2.Ending, _Mapping]] = ..., project: _Optional[str] = ..., devices: _Optional[_Iterable[str]] = ..., address: _Optional[str] = ..., ports: _Optional[_Iterable[_Union[_networks_pb2.PublishedPort, _Mapping]]] = ..., incidents: _Optional[_Iterable[_Union[_incidents_pb2.Incident, _Mapping]]] = ..., incident_count: _Optional[int] = ..., pause_cause: _Optional[_Union[PauseCause, str]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., restored_from: _Optional[str] = ..., start_times: _Optional[_Union[StartTimes, _Mapping]] = ...) -> None: ...

class SandboxSpec(_message.Message):
    __slots__ = ["argv", "backend", "capabilities", "constraints", "cwd", "data_disk_bytes", "devices", "disk_bytes", "env", "firmware", "group", "idle_ms", "ignore_entrypoint", "image", "job", "job_worker", "labels", "layers", "max_inodes", "max_open_files", "max_pause_ms", "max_processes", "max_stored_output_bytes", "max_terminals", "memory_bytes", "millicpus", "names", "network", "pause_after_idle_ms", "pause_on_expiry", "protected_paths", "publish", "qos", "restored_from", "start_image_command", "ttl_ms", "user"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ARGV_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINTS_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    DATA_DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    FIRMWARE_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    IDLE_MS_FIELD_NUMBER: _ClassVar[int]
    IGNORE_ENTRYPOINT_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    JOB_WORKER_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    MAX_INODES_FIELD_NUMBER: _ClassVar[int]
    MAX_OPEN_FILES_FIELD_NUMBER: _ClassVar[int]
    MAX_PAUSE_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    MAX_STORED_OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_TERMINALS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MILLICPUS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    PAUSE_AFTER_IDLE_MS_FIELD_NUMBER: _ClassVar[int]
    PAUSE_ON_EXPIRY_FIELD_NUMBER: _ClassVar[int]
    PROTECTED_PATHS_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_FIELD_NUMBER: _ClassVar[int]
    QOS_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FROM_FIELD_NUMBER: _ClassVar[int]
    START_IMAGE_COMMAND_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    argv: _containers.RepeatedScalarFieldContainer[bytes]
    backend: str
    capabilities: _containers.RepeatedScalarFieldContainer[str]
    constraints: _containers.RepeatedScalarFieldContainer[str]
    cwd: str
    data_disk_bytes: int
    devices: _containers.RepeatedCompositeFieldContainer[DeviceRequest]
    disk_bytes: int
    env: _containers.RepeatedScalarFieldContainer[bytes]
    firmware: Firmware
    group: str
    idle_ms: int
    ignore_entrypoint: bool
    image: str
    job: str
    job_worker: bool
    labels: _containers.ScalarMap[str, str]
    layers: _containers.RepeatedScalarFieldContainer[str]
    max_inodes: int
    max_open_files: int
    max_pause_ms: int
    max_processes: int
    max_stored_output_bytes: int
    max_terminals: int
    memory_bytes: int
    millicpus: int
    names: _containers.RepeatedScalarFieldContainer[str]
    network: _networks_pb2.NetworkRules
    pause_after_idle_ms: int
    pause_on_expiry: bool
    protected_paths: _containers.RepeatedScalarFieldContainer[str]
    publish: _containers.RepeatedCompositeFieldContainer[_networks_pb2.PublishedPort]
    qos: Qos
    restored_from: str
    start_image_command: bool
    ttl_ms: int
    user: str
    def __init__(self, image: _Optional[str] = ..., backend: _Optional[str] = ..., layers: _Optional[_Iterable[str]] = ..., memory_bytes: _Optional[int] = ..., millicpus: _Optional[int] = ..., max_processes: _Optional[int] = ..., ttl_ms: _Optional[int] = ..., idle_ms: _Optional[int] = ..., labels: _Optional[_Mapping[str, str]] = ..., env: _Optional[_Iterable[bytes]] = ..., cwd: _Optional[str] = ..., user: _Optional[str] = ..., argv: _Optional[_Iterable[bytes]] = ..., start_image_command: bool = ..., ignore_entrypoint: bool = ..., constraints: _Optional[_Iterable[str]] = ..., devices: _Optional[_Iterable[_Union[DeviceRequest, _Mapping]]] = ..., disk_bytes: _Optional[int] = ..., data_disk_bytes: _Optional[int] = ..., firmware: _Optional[_Union[Firmware, str]] = ..., network: _Optional[_Union[_networks_pb2.NetworkRules, _Mapping]] = ..., group: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ..., publish: _Optional[_Iterable[_Union[_networks_pb2.PublishedPort, _Mapping]]] = ..., protected_paths: _Optional[_Iterable[str]] = ..., max_inodes: _Optional[int] = ..., max_open_files: _Optional[int] = ..., max_terminals: _Optional[int] = ..., max_stored_output_bytes: _Optional[int] = ..., job: _Optional[str] = ..., pause_after_idle_ms: _Optional[int] = ..., max_pause_ms: _Optional[int] = ..., job_worker: bool = ..., qos: _Optional[_Union[Qos, str]] = ..., capabilities: _Optional[_Iterable[str]] = ..., pause_on_expiry: bool = ..., restored_from: _Optional[str] = ...) -> None: ...

class StartTimes(_message.Message):
    __slots__ = ["admission_us", "agent_us", "images_us", "instance_us", "queue_us", "record_us"]
    ADMISSION_US_FIELD_NUMBER: _ClassVar[int]
    AGENT_US_FIELD_NUMBER: _ClassVar[int]
    IMAGES_US_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_US_FIELD_NUMBER: _ClassVar[int]
    QUEUE_US_FIELD_NUMBER: _ClassVar[int]
    RECORD_US_FIELD_NUMBER: _ClassVar[int]
    admission_us: int
    agent_us: int
    images_us: int
    instance_us: int
    queue_us: int
    record_us: int
    def __init__(self, admission_us: _Optional[int] = ..., images_us: _Optional[int] = ..., queue_us: _Optional[int] = ..., instance_us: _Optional[int] = ..., agent_us: _Optional[int] = ..., record_us: _Optional[int] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ["cache_bytes", "cpu_ns", "held", "held_ms", "memory_bytes", "millicpus", "swapped_bytes"]
    CACHE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CPU_NS_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    HELD_MS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MILLICPUS_FIELD_NUMBER: _ClassVar[int]
    SWAPPED_BYTES_FIELD_NUMBER: _ClassVar[int]
    cache_bytes: int
    cpu_ns: int
    held: bool
    held_ms: int
    memory_bytes: int
    millicpus: int
    swapped_bytes: int
    def __init__(self, cpu_ns: _Optional[int] = ..., millicpus: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., cache_bytes: _Optional[int] = ..., swapped_bytes: _Optional[int] = ..., held: bool = ..., held_ms: _Optional[int] = ...) -> None: ...

class WaitRequest(_message.Message):
    __slots__ = ["id"]
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class SandboxState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class PauseCause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Qos(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Firmware(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
