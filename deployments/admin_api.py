"""The admin API. Its OpenAPI document is at `/admin/openapi.json`."""

import time
from http import HTTPStatus
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from adaptive.artifacts.fingerprint import Kind
from adaptive.artifacts.head import Head
from adaptive.artifacts.names import BUILT_IN_NAMES, MAX_BLOB_BYTES
from adaptive.artifacts.profile import Profile, read_profile
from adaptive.artifacts.trace import Block
from adaptive.config import Config
from adaptive.errors import Refusal
from adaptive.policy_name import PolicyName
from adaptive.rollout import commands
from adaptive.rollout.control import Control
from adaptive.rollout.ledger import digest_of
from adaptive.rollout.state import Artifact, Author, Event
from adaptive.rollout.status import Status, status
from adaptive.rollout.store import StoreError

FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
ERRORS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body can't be parsed."},
    401: {"description": "The admin token is missing or wrong."},
    409: {"description": "Refused. `detail` names the cause."},
    413: {"description": f"The body is over {MAX_BLOB_BYTES >> 10} KiB."},
    503: {"description": "The store is full or out of reach. Nothing was changed."},
}


class Listed(Artifact):
    in_use: bool


class Added(BaseModel):
    artifact: Artifact
    was_bound: bool  # It had no fingerprint, and took this fleet's.


async def _author(
    who: Annotated[str, Query(max_length=100)] = "unknown", why: Annotated[str, Query(max_length=500)] = ""
) -> Author:
    return Author(who, time.time(), why)


Holder = Annotated[str, Query(max_length=100, description="Any name that is the caller's own.")]
By = Annotated[Author, Depends(_author)]


def _file(content: bytes) -> Response:
    return Response(content, media_type="application/octet-stream")


def _limit_bodies(app: ASGIApp) -> ASGIApp:
    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BLOB_BYTES:
                raise HTTPException(413, f"The upload is over the limit of {MAX_BLOB_BYTES >> 10} KiB.")
            return message

        await app(scope, counted, send)

    return limited


def admin_api(control: Control, config: Config) -> FastAPI:
    # No pages of docs: they would load scripts from another site, and couldn't send the token.
    app = FastAPI(
        title="Adaptive Verify admin API",
        version="1",
        docs_url=None,
        redoc_url=None,
        responses=ERRORS,
        dependencies=[Depends(HTTPBearer())],
    )
    app.add_middleware(_limit_bodies)

    @app.exception_handler(Refusal)
    async def refuse(_: Request, refusal: Refusal) -> JSONResponse:
        code = HTTPStatus.SERVICE_UNAVAILABLE if isinstance(refusal, StoreError) else HTTPStatus.CONFLICT
        return JSONResponse({"detail": str(refusal).encode(errors="replace").decode()}, code)

    @app.exception_handler(RequestValidationError)
    async def explain(_: Request, invalid: RequestValidationError) -> JSONResponse:
        """FastAPI's own handler echoes the input, and fails on any that isn't JSON."""
        errors = [{key: error[key] for key in ("loc", "msg", "type")} for error in invalid.errors()]
        return JSONResponse({"detail": errors}, HTTPStatus.UNPROCESSABLE_ENTITY)

    @app.get("/status")
    async def get_status() -> Status:
        """Replicas, revisions, recent acceptance and budget, and the latest rollout."""
        return status(control, config)

    _add_rollout_routes(app, control, config)
    _add_artifact_routes(app, control)
    _add_benchmark_routes(app, control)
    return app


def _add_rollout_routes(app: FastAPI, control: Control, config: Config) -> None:
    @app.post("/rollouts")
    async def start_rollout(request: commands.Start, author: By) -> Status:
        """Starts a rollout. Asking for what already runs, or is being rolled out, changes nothing."""
        await control.start(author, request)
        return status(control, config)

    @app.post("/rollouts/{verb}")
    async def steer_rollout(verb: Literal["pause", "resume", "promote", "abort", "undo"], author: By) -> Status:
        """Acts on the latest rollout."""
        await control.in_store(lambda: control.ledger.edit(lambda state: commands.VERBS[verb](state, author)))
        return status(control, config)

    @app.get("/history")
    async def get_history(limit: Annotated[int, Query(ge=1, le=100_000)] = 50) -> list[Event]:
        """The latest changes, oldest first."""
        return await control.in_store(lambda: control.ledger.history(limit))


def _add_artifact_routes(app: FastAPI, control: Control) -> None:
    @app.get("/artifacts/{kind}")
    async def list_artifacts(kind: Kind) -> list[Listed]:
        used = control.state.artifacts_in_use
        return [
            Listed(**dict(each), in_use=each.digest in used) for each in control.state.artifacts if each.kind == kind
        ]

    @app.put("/artifacts/{kind}/{name}", openapi_extra={"requestBody": FILE})
    async def add_artifact(kind: Kind, name: str, request: Request, author: By) -> Added:
        """A head is a safetensors file, and a profile is JSON. It is checked here, before any replica sees it."""
        body = await request.body()
        given = Head.read(body) if kind == "head" else read_profile(body)
        bound = given.bound_to(control.roster.engine())
        content = bound.to_bytes()
        if len(content) > MAX_BLOB_BYTES:
            raise Refusal(f"The {kind} is over the limit of {MAX_BLOB_BYTES >> 10} KiB.")
        sizes: dict[str, Any] = {"digest": digest_of(content), "size": len(content)}
        artifact = Artifact(kind=kind, name=name, **sizes, fingerprint=bound.fingerprint or {}, added=author.when)
        await control.in_store(lambda: control.ledger.add_artifact(author, artifact, content))
        return Added(artifact=artifact, was_bound=not given.fingerprint)

    @app.get("/artifacts/{kind}/{name}", response_class=Response, responses={200: FILE})
    async def export_artifact(kind: Kind, name: str) -> Response:
        """The head `checkpoint` is the model's own. The profile `auto` is what a replica has learned so far."""
        if (digest := control.state.digest_of(kind, name)) != BUILT_IN_NAMES[kind]:
            return _file(await control.in_store(lambda: control.ledger.store.get_blob(digest)))
        if kind == "profile":
            return await live_profile()
        engine = control.roster.engine()
        engine.head_shape()
        weights, *_ = await control.ask(control.roster.any_serving().replica, "engine", "adaptive_checkpoint_head")
        return _file(Head({role: np.array(values) for role, values in weights.items()}).bound_to(engine).to_bytes())

    @app.get("/live-profile", response_class=Response, responses={200: FILE})
    async def live_profile(startup: bool = False, replica: str | None = None) -> Response:
        """What a replica has learned of its costs, or vLLM's start-up profile there."""
        engine, replica = control.roster.engine(), replica or control.roster.any_serving().replica
        if replica not in control.roster.serving:
            raise Refusal(f"No replica named {replica!r} is serving. These are: {', '.join(control.roster.serving)}.")
        costs, *_ = await control.ask(replica, "engine", "adaptive_profile", startup)
        if not costs["measured_tokens"]:
            raise Refusal(f"Replica {replica} has served nothing, so it has learned nothing. Use --sweep or --startup.")
        return _file(Profile(**costs).bound_to(engine).to_bytes())

    @app.delete("/artifacts/{kind}/{name}", status_code=HTTPStatus.NO_CONTENT)
    async def remove_artifact(kind: Kind, name: str, author: By) -> None:
        """Refused while it runs, or while `undo` would need it."""
        await control.in_store(lambda: control.ledger.remove_artifact(author, kind, name))

    @app.get("/schemas/profile")
    async def profile_schema() -> dict[str, Any]:
        """The JSON Schema of a cost profile."""
        return Profile.model_json_schema()


def _add_benchmark_routes(app: FastAPI, control: Control) -> None:
    @app.put("/benchmark/policy")
    async def borrow_policy(
        holder: Holder,
        policy: PolicyName | None = None,
        seconds: Annotated[float, Query(gt=0, le=60)] = 10,
    ) -> None:
        """Runs a policy on every replica for a few seconds, and stores nothing. With no policy, ends that."""
        control.borrow(holder, policy, seconds)

    @app.get("/benchmark/counts")
    async def token_counts() -> dict[str, dict[str, list[float]]]:
        """Each replica's counts of drafted blocks, and of drafted, verified and accepted tokens, as of now."""
        return await control.ask_all("counts")

    @app.post("/benchmark/trace")
    async def take_trace(seconds: Annotated[float, Query(ge=0, le=3600)] = 0) -> list[Block]:
        """The blocks verified whole since the last call. New ones are kept for `seconds`."""
        control.roster.engine()
        return [Block(**block) for blocks in (await control.ask_all("trace", seconds)).values() for block in blocks]

    @app.post("/samples", response_class=Response, responses={200: FILE})
    async def take_samples(
        holder: Holder, seconds: Annotated[float, Query(gt=0, le=60)] = 10, whole_blocks: bool = False
    ) -> Response:
        """The head's inputs and their verdicts since the last call. Sampling goes on for `seconds`."""
        return _file((await control.sample(holder, seconds, whole_blocks)).to_bytes())

    @app.delete("/samples", status_code=HTTPStatus.NO_CONTENT)
    async def stop_sampling(holder: Holder) -> None:
        """Samples that were not taken are deleted."""
        await control.sample(holder, 0, False)
