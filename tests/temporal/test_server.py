"""The live source, on a real server that the tour has just run on with every payload encrypted."""

import asyncio
import datetime
import os
import socket
import ssl
import sys
import uuid

import pytest
import temporalio.converter
from lzreplay_adapters.temporal import server
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.common import HeaderCodecBehavior
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes, PayloadCodec
from temporalio.service import RPCError

from lzreplay import ReplayHarness, ReplaySourceError, ReplayUsageError
from tests.leaks import bytes_in
from tests.sessions import session_of
from tests.support import lzreplay, lzreplay_json, service
from tests.temporal.histories import TEMPORAL, against_history, log_digests


class Sealed(PayloadCodec, getattr(temporalio.converter, "WithSerializationContext", object)):
    """Opens a payload only in the context that sealed it, as a codec with a key for each workflow does."""

    def __init__(self, context=None):
        self.key = (
            f"{getattr(context, 'workflow_id', None)} {getattr(context, 'activity_type', None)}".encode()
        )

    def with_context(self, context):
        return Sealed(context)

    async def encode(self, payloads):
        metadata = {"encoding": b"binary/sealed", "key": self.key}
        return [
            Payload(metadata=metadata, data=os.urandom(8) + one.SerializeToString()[::-1]) for one in payloads
        ]

    async def decode(self, payloads):
        assert all(one.metadata["key"] == self.key for one in payloads if "key" in one.metadata)
        return [Payload.FromString(one.data[:7:-1]) if "key" in one.metadata else one for one in payloads]


CONVERTER = DataConverter(
    payload_codec=Sealed(), failure_converter_class=DefaultFailureConverterWithEncodedAttributes
)
# A worker of the oldest SDK does not decode a failure's cause, so there the tour runs in the clear.
SEALING = hasattr(temporalio.converter, "WithSerializationContext")
CONVERTER = CONVERTER if SEALING else DataConverter.default
SETTINGS = {"data_converter": CONVERTER, "header_codec": True}


@pytest.fixture(scope="module")
def address():
    return service("LZREPLAY_TEST_TEMPORAL")


async def connect(address):
    client = await Client.connect(
        address, data_converter=CONVERTER, header_codec_behavior=HeaderCodecBehavior.CODEC
    )
    while True:
        try:
            await client.count_workflows("Tier = 'gold' AND Visits = 1")
        except RPCError:
            await asyncio.sleep(0.5)  # The port opens before the namespace and its attributes exist.
        else:
            return client


@pytest.fixture(scope="module")
def query(address):
    async def run():
        import record_tour

        return await record_tour.run_tour(await connect(address), f"tour-{uuid.uuid4().hex[:8]}")

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(TEMPORAL)
        patch.setattr(sys, "dont_write_bytecode", True)
        return asyncio.run(asyncio.wait_for(run(), 240))


@pytest.fixture
def url(address):
    return f"temporal://{address}/default"


@pytest.mark.service
def test_live_runs_verify_and_so_do_their_exports(url, query, edited, tmp_path):
    tour = edited("tour_workflows")
    harness = ReplayHarness(tour.WORKFLOWS, interceptor=tour.Tenant, observe_query="status", **SETTINGS)
    recorder = ReplayHarness(
        tour.WORKFLOWS, query=query, interceptor=tour.Tenant, observe_query="status", **SETTINGS
    )
    fingerprint = recorder.record(url)
    harness.verify(url, fingerprint)
    assert harness.report.streams == 17
    assert lzreplay_json("export", url, "--query", query, "-o", "saved", cwd=tmp_path)[0] == 0
    harness.verify(tmp_path / "saved", fingerprint)
    assert any("first attempt" in path.read_text() for path in (tmp_path / "saved").iterdir()) != SEALING


class SealedForCi(Sealed):
    def with_context(self, context):
        codec = SealedForCi(context)
        codec.key += b" in CI"
        return codec


@pytest.mark.service
@pytest.mark.skipif(not SEALING, reason="the tour ran in the clear")
def test_live_runs_are_scrubbed_and_sealed_again_in_their_contexts(url, query, edited, tmp_path):
    tour, seen = edited("tour_workflows"), []
    ReplayHarness(
        tour.WORKFLOWS,
        query=query,
        scrub=lambda one: seen.append(one) or one,
        encrypt_with=SealedForCi,
        **SETTINGS,
    ).export(url, tmp_path / "saved")
    assert all(one in seen for one in ("first attempt", "acme", "red", {"price": 20}))
    assert len(log_digests(tmp_path / "saved")) == 17
    assert b"tour_workflows.py"[::-1] not in bytes_in(tmp_path / "saved")
    settings = SETTINGS | {"codec": SealedForCi, "interceptor": tour.Tenant}
    assert not against_history(tour.WORKFLOWS, tmp_path / "saved", **settings)


@pytest.mark.service
def test_changes_are_caught_on_live_runs(url, query, edited):
    edits = (
        '{"price": 20}',
        '{"price": 2}',
        '"red"}',
        '"blue"}',
        '"first attempt"',
        '"oops"',
        '"acme"',
        '"other"',
    )
    tour = edited("tour_workflows", *edits)
    findings = against_history(tour.WORKFLOWS, url, query=query, interceptor=tour.Tenant, **SETTINGS)
    assert {(finding.path, finding.expected) for finding in findings} == {
        ("signal.tell.input[0]['price']", "20"),
        ("child.Listener.memo['team']", "'red'"),
        ("workflow.failure['message']", "'first attempt'"),
        ("activity.echo.headers['tenant']", "'acme'"),
    }


@pytest.mark.service
def test_every_page_is_read(url, query, monkeypatch):
    whole = log_digests(url, query=query)
    monkeypatch.setattr(server, "RUNS_PER_PAGE", 4)
    monkeypatch.setattr(server, "EVENTS_PER_PAGE", 3)
    assert log_digests(url, query=query) == whole


@pytest.mark.service
def test_live_runs_are_sampled_by_their_decoded_payloads(url, query, edited, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "RUNS_PER_PAGE", 2)
    tour = edited("tour_workflows")
    with session_of(tour.WORKFLOWS, url, {"query": query, **SETTINGS}) as session:
        streams = session.source.streams(session.stream_ids())
        features = str([list(session.source.features(stream)) for stream in streams])
    assert "first attempt" in features
    assert "sealed" not in features
    harness = ReplayHarness(tour.Limits, query=f"{query} AND WorkflowType = 'Limits'", **SETTINGS)
    assert harness.sample(url, tmp_path / "sample").details["source"]["streams"] == 3
    harness.record(tmp_path / "sample")


@pytest.mark.service
def test_a_connected_client_is_a_source_and_workers_read_the_server(address, url, query, edited):
    harness = ReplayHarness(
        edited("tour_workflows").Cancels, query=f"{query} AND WorkflowType = 'Cancels'", **SETTINGS
    )

    async def record():
        return await harness.arecord(await connect(address))

    assert asyncio.run(record()).log_digest == harness.prove(url).log_digest


@pytest.mark.service
def test_a_run_that_no_worker_has_begun_is_listed_and_left_out(address, url, query, edited):
    async def start():
        client = await connect(address)
        handle = await client.start_workflow("Cancels", id=str(uuid.uuid4()), task_queue="nobody-polls")
        while not (await client.count_workflows(f"WorkflowId = '{handle.id}'")).count:
            await asyncio.sleep(0.2)
        return handle

    handle = asyncio.run(start())
    both = f"WorkflowId = '{handle.id}' OR ({query} AND WorkflowType = 'Cancels')"
    harness = ReplayHarness(edited("tour_workflows").Cancels, query=both, **SETTINGS)
    harness.record(url)
    assert harness.report.notes["skipped"] == {f"{handle.result_run_id} (no worker has run it)"}


@pytest.mark.service
@pytest.mark.parametrize(
    ("namespace", "filter", "cause"),
    [
        ("default", "WorkflowId = 'none'", "nothing to check"),
        ("default", "a b", "invalid query"),
        ("absent", "", "absent is not found"),
    ],
)
def test_a_server_with_nothing_to_give_is_an_error(namespace, filter, cause, address, query):
    with pytest.raises(ReplaySourceError, match=cause):
        log_digests(f"temporal://{address}", query=filter, namespace=namespace)


def write_certificate(folder):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(folder / "cert.pem"), str(folder / "key.pem")


@pytest.mark.service
def test_the_sdks_tls_settings_apply(address, url, query, tmp_path):
    """Through a proxy that demands a client certificate."""
    certificate, key = write_certificate(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT
    context.set_alpn_protocols(["h2"])
    plain = log_digests(url, query=query)
    names = {
        "SERVER_CA_CERT_PATH": certificate,
        "CLIENT_CERT_PATH": certificate,
        "CLIENT_KEY_PATH": key,
        "SERVER_NAME": "localhost",
    }
    settings = {f"TEMPORAL_TLS_{name}": value for name, value in names.items()} | {
        "TEMPORAL_API_KEY": "hunter2"
    }

    async def pump(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        except OSError:
            pass
        finally:
            writer.transport.abort()

    async def forward(reader, writer):
        upstream = await asyncio.open_connection(*address.split(":"))
        await asyncio.gather(pump(reader, upstream[1]), pump(upstream[0], writer))

    async def export(environment):
        async with await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context) as proxy:
            secured = f"temporal://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/default"
            arguments = ("export", secured, "--query", query, "-o", "saved")
            return await asyncio.to_thread(lzreplay, *arguments, cwd=tmp_path, env=environment)

    refused = asyncio.run(export({"TEMPORAL_API_KEY": "hunter2"}))
    assert refused.returncode == 2
    assert "hunter2" not in refused.stdout + refused.stderr
    assert asyncio.run(export(settings)).returncode == 0
    assert log_digests(tmp_path / "saved") == plain


def test_a_server_that_is_not_there_is_an_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ReplaySourceError, match=r"cannot read temporal://127\.0\.0\.1"):
            log_digests(f"temporal://127.0.0.1:{unused.getsockname()[1]}/default")


def test_a_server_that_never_answers_is_an_error(monkeypatch):
    monkeypatch.setattr(server, "CONNECT_TIMEOUT_S", 0.3)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(ReplaySourceError, match="did not answer"),
    ):
        log_digests(f"temporal://127.0.0.1:{silent.getsockname()[1]}/default")


@pytest.mark.parametrize(
    "rest", ["", "me:hunter2@127.0.0.1/ns", "127.0.0.1:port/ns", "127.0.0.1/ns?api_key=hunter2"]
)
def test_a_url_with_more_or_less_than_a_host_and_namespace_is_refused(rest):
    with pytest.raises(ReplayUsageError, match="temporal://host:port/namespace") as refusal:
        server.parse_url(f"temporal://{rest}")
    assert "hunter2" not in str(refusal.value)
