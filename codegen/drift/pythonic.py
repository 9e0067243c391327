"""Which names of the Pythonic API rest on each C function. No rule says this."""

from __future__ import annotations

# Options and their setters, without `ServerOptions`.
_OPTIONS = {
    "model_repository": "SetModelRepositoryPath",
    "server_id": "SetServerId",
    "model_control_mode": "SetModelControlMode",
    "startup_models": "SetStartupModel",
    "strict_model_config": "SetStrictModelConfig",
    "rate_limiter_mode": "SetRateLimiterMode",
    "rate_limiter_resources": "AddRateLimiterResource",
    "pinned_memory_pool_size": "SetPinnedMemoryPoolByteSize",
    "cuda_memory_pool_sizes": "SetCudaMemoryPoolByteSize",
    "cuda_virtual_address_sizes": "SetCudaVirtualAddressSize",
    "cache_config": "SetCacheConfig",
    "cache_directory": "SetCacheDirectory",
    "min_supported_compute_capability": "SetMinSupportedComputeCapability",
    "exit_on_error": "SetExitOnError",
    "strict_readiness": "SetStrictReadiness",
    "exit_timeout": "SetExitTimeout",
    "buffer_manager_thread_count": "SetBufferManagerThreadCount",
    "model_load_thread_count": "SetModelLoadThreadCount",
    "model_load_retry_count": "SetModelLoadRetryCount",
    "model_namespacing": "SetModelNamespacing",
    "enable_peer_access": "SetEnablePeerAccess",
    "log_file": "SetLogFile",
    "log_info": "SetLogInfo",
    "log_warn": "SetLogWarn",
    "log_error": "SetLogError",
    "log_format": "SetLogFormat",
    "log_verbose": "SetLogVerbose",
    "metrics": "SetMetrics",
    "gpu_metrics": "SetGpuMetrics",
    "cpu_metrics": "SetCpuMetrics",
    "metrics_interval": "SetMetricsInterval",
    "backend_directory": "SetBackendDirectory",
    "repo_agent_directory": "SetRepoAgentDirectory",
    "model_load_device_limits": "SetModelLoadDeviceLimit",
    "backend_configuration": "SetBackendConfig",
    "host_policies": "SetHostPolicy",
    "metrics_configuration": "SetMetricsConfig",
    "model_config_name": "SetModelConfigName",
}
_INFERENCE = """ServerInferAsync InferenceRequestNew InferenceRequestAddInput
    InferenceRequestAppendInputData InferenceRequestSetReleaseCallback
    InferenceRequestSetResponseCallback InferenceResponseOutput InferenceResponseError"""
_OTHERS = {
    "log": "LogMessage",
    "Server.start": "ServerNew ServerOptionsNew",
    "Server.stop": "ServerStop",
    "Server.live": "ServerIsLive",
    "Server.ready": "ServerIsReady",
    "Server.metadata": "ServerMetadata",
    "Server.metrics": "ServerMetrics MetricsFormatted",
    "Server.models": "ServerModelIndex",
    "Server.load": "ServerLoadModel ServerLoadModelWithParameters",
    "Server.unload": "ServerUnloadModel ServerUnloadModelAndDependents",
    "Server.register_model_repository": "ServerRegisterModelRepository",
    "Server.unregister_model_repository": "ServerUnregisterModelRepository",
    "Server.poll_model_repository": "ServerPollModelRepository",
    "Model.ready": "ServerModelIsReady",
    "Model.metadata": "ServerModelMetadata",
    "Model.config": "ServerModelConfig",
    "Model.statistics": "ServerModelStatistics",
    "Model.batch_properties": "ServerModelBatchProperties",
    "Model.transaction_properties": "ServerModelTransactionProperties",
    "Model.infer": _INFERENCE,
    "Model.async_infer": _INFERENCE,
    "Model.map": _INFERENCE,
    "Model.async_map": _INFERENCE,
    "ResponseIterator.cancel": "InferenceRequestCancel",
    "InferenceRequest.request_id": "InferenceRequestSetId",
    "InferenceRequest.flags": "InferenceRequestSetFlags",
    "InferenceRequest.correlation_id": (
        "InferenceRequestSetCorrelationId InferenceRequestSetCorrelationIdString"
    ),
    "InferenceRequest.priority": "InferenceRequestSetPriorityUInt64",
    "InferenceRequest.timeout": "InferenceRequestSetTimeoutMicroseconds",
    "InferenceRequest.requested_outputs": "InferenceRequestAddRequestedOutput",
    "InferenceRequest.trace": "InferenceTraceNew",
    "InferenceRequest.parameters": """InferenceRequestSetStringParameter
        InferenceRequestSetIntParameter InferenceRequestSetBoolParameter""",
    "InferenceRequest.parameters (floats)": "InferenceRequestSetDoubleParameter",
    "InferenceResponse.parameters": "InferenceResponseParameter",
    "InferenceResponse.classifications": "InferenceResponseOutputClassificationLabel",
    "Metric()": "MetricNew",
    "Metric(buckets=)": "MetricNewWithArgs MetricArgsNew MetricArgsSetHistogram",
    "Metric.kind": "GetMetricKind",
    "Metric.value": "MetricValue",
    "Metric.increment": "MetricIncrement",
    "Metric.set_value": "MetricSet",
    "Metric.observe": "MetricObserve",
}


def callers() -> dict[str, list[str]]:
    """The Python names, by the full name of a C function."""
    found: dict[str, list[str]] = {}
    options = {f"Options.{name}": f"ServerOptions{setter}" for name, setter in _OPTIONS.items()}
    for python, functions in (options | _OTHERS).items():
        for function in functions.split():
            found.setdefault(f"TRITONSERVER_{function}", []).append(python)
    return found
