"""The message classes that are built from the snapshots."""

import pytest
from google.protobuf import descriptor_pool

from tests.support import run_script
from tritonbind.config._protos import message_class, service


def test_a_request_has_the_bytes_of_the_protocol():
    request = message_class("ModelInferRequest")(model_name="m", raw_input_contents=[b"\x01"])
    request.inputs.add(name="x", shape=[1, 2])
    request.parameters["p"].int64_param = 5
    # Worked out from the field numbers: model_name 1, parameters 4, inputs 5, raw contents 7.
    expected = "0a016d" + "22070a017012021005" + "2a070a01781a020102" + "3a0101"
    assert request.SerializeToString().hex() == expected
    assert request.parameters["p"].WhichOneof("parameter_choice") == "int64_param"


def test_the_service_has_its_methods_and_one_of_them_streams():
    methods = service().methods_by_name
    assert service().full_name == "inference.GRPCInferenceService"
    assert methods["ModelConfig"].output_type is message_class("ModelConfigResponse").DESCRIPTOR
    streaming = {name for name, each in methods.items() if each.server_streaming}
    assert streaming == {"ModelStreamInfer"}


def test_another_package_may_define_the_same_names():
    run_script("""
        from google.protobuf import descriptor_pb2, descriptor_pool
        from tritonbind.config._protos import message_class

        message_class("ModelConfig")
        theirs = descriptor_pb2.FileDescriptorProto(name="model_config.proto", package="inference")
        theirs.message_type.add(name="ModelConfig")
        descriptor_pool.Default().AddSerializedFile(theirs.SerializeToString())
        assert message_class("ModelConfig")(max_batch_size=3).max_batch_size == 3
    """)
    assert message_class("ModelConfig").DESCRIPTOR.file.pool is not descriptor_pool.Default()


def test_an_earlier_release_lacks_later_fields():
    assert message_class("ModelConfig", before="r24.02")(runtime="x").runtime == "x"
    with pytest.raises(ValueError, match="runtime"):
        message_class("ModelConfig", before="r24.01")(runtime="x")
