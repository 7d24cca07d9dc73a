"""A2A 1.0 as JSON-RPC, for the server and the `a2a` backend alike.

As in ProtoJSON, unknown fields are ignored, null means absent, and names may also be in snake_case.
"""

import json
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

VERSION = "1.0"
BINDING = "JSONRPC"
CARD_PATH = "/.well-known/agent-card.json"
MAX_PARTS = 1000


def is_supported(version: str) -> bool:
    """Tell whether the bridge speaks this version of A2A. A patch number takes no part in negotiation."""
    return version.strip().split(".")[:2] == VERSION.split(".")


class Code(IntEnum):
    """Each name is also the error's `reason`."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    REFUSED = -32000
    """This code is the bridge's own: the owner's switches, or a full queue, stand in the way."""
    TASK_NOT_FOUND = -32001
    TASK_NOT_CANCELABLE = -32002
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003
    UNSUPPORTED_OPERATION = -32004
    CONTENT_TYPE_NOT_SUPPORTED = -32005
    VERSION_NOT_SUPPORTED = -32009


class TaskState(StrEnum):
    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    """Unknown or indeterminate."""
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    REJECTED = "TASK_STATE_REJECTED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"


def _state_by_number(given: object) -> object:
    """ProtoJSON also takes an enum's number, which for these is the place in `TaskState`."""
    return dict(enumerate(TaskState)).get(given, given) if type(given) is int else given


RUNNING = frozenset({TaskState.SUBMITTED, TaskState.WORKING})
TERMINAL = frozenset({TaskState.COMPLETED, TaskState.FAILED, TaskState.CANCELED, TaskState.REJECTED})

Id = Annotated[str, Field(max_length=256)]
HistoryLength = Annotated[int | None, Field(ge=0)]


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given

    def as_json(self) -> dict[str, Any]:
        """Give the fields that were set, as JSON."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


class Part(Model):
    text: str | None = None
    data: Any = None
    raw: str | None = None
    url: str | None = None
    filename: str = ""
    media_type: str = ""


def text_of(parts: list[Part], separator: str = "\n") -> str:
    """Give the text parts, and the data parts as JSON."""
    return separator.join(
        json.dumps(part.data, ensure_ascii=False) if part.text is None else part.text
        for part in parts
        if part.text is not None or part.data is not None
    )


class Message(Model):
    message_id: str = ""
    context_id: str = ""
    task_id: str = ""
    role: str = ""
    parts: list[Part] = []


class Artifact(Model):
    artifact_id: str = ""
    parts: list[Part] = []


class Status(Model):
    state: TaskState = TaskState.UNSPECIFIED
    message: Message | None = None
    timestamp: datetime | None = None


class Task(Model):
    id: Id
    context_id: str = ""
    status: Status
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: dict[str, Any] = {}


class StatusUpdate(Model):
    task_id: Id = ""
    context_id: str = ""
    status: Status
    metadata: dict[str, Any] = {}


class ArtifactUpdate(Model):
    task_id: Id = ""
    context_id: str = ""
    artifact: Artifact
    append: bool = False
    last_chunk: bool = False


class Event(Model):
    """One frame of a stream, or the answer to SendMessage. It holds one of these."""

    task: Task | None = None
    message: Message | None = None
    status_update: StatusUpdate | None = None
    artifact_update: ArtifactUpdate | None = None


class TaskPage(Model):
    tasks: list[Task] = []
    next_page_token: str = ""
    page_size: int = 0
    total_size: int = 0


class UserMessage(Model):
    message_id: Id = Field(min_length=1)
    context_id: Id = ""
    task_id: Id = ""
    role: Literal["ROLE_USER", 1]
    parts: list[Part] = Field(min_length=1, max_length=MAX_PARTS)


class SendConfiguration(Model):
    return_immediately: bool = False
    accepted_output_modes: list[str] = []
    history_length: HistoryLength = None
    task_push_notification_config: dict[str, Any] | None = None


class SendRequest(Model):
    tenant: Id = ""
    message: UserMessage
    configuration: SendConfiguration = SendConfiguration()


class TaskRequest(Model):
    """The params of GetTask, CancelTask and SubscribeToTask."""

    id: Id = Field(min_length=1)
    history_length: HistoryLength = None


class ListRequest(Model):
    context_id: Id = ""
    status: Annotated[TaskState, BeforeValidator(_state_by_number)] = TaskState.UNSPECIFIED
    page_size: int = Field(default=50, ge=1, le=100)
    page_token: Id = ""
    history_length: HistoryLength = None
    status_timestamp_after: AwareDatetime | None = None
    include_artifacts: bool = False


class Interface(Model):
    url: str = ""
    protocol_binding: str = ""
    protocol_version: str = ""
    tenant: str = ""


class Capabilities(Model):
    streaming: bool = False
    push_notifications: bool = False
    extended_agent_card: bool = False


class AgentCard(Model):
    name: str
    description: str = ""
    version: str = ""
    supported_interfaces: list[Interface] = []
    capabilities: Capabilities = Capabilities()
    security_schemes: dict[str, Any] = {}
    security_requirements: list[dict[str, Any]] = []
    default_input_modes: list[str] = []
    default_output_modes: list[str] = []
    skills: list[dict[str, Any]] = []


def request(method: str, params: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def success(request_id: object, result: Model) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "result": result.as_json()}


def failure(request_id: object, code: Code, message: str, metadata: dict[str, str]) -> dict[str, Any]:
    detail = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": code.name,
        "domain": "a2a-protocol.org",
        "metadata": metadata,
    }
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code.value, "message": message, "data": [detail]}}
