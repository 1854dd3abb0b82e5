"""Answers the calls that would upload to Amazon's services or send mail, whose clients expect more than `{}`."""

import functools
from typing import Any

from dashlab.engine.scripts.guard.network.requests import only_reading
from dashlab.engine.scripts.guard.patches import GuardPatches
from dashlab.engine.scripts.guard.state import current

_AWS_QUESTIONS = ("Get", "List", "Head", "Describe", "Select", "AssumeRole", "CreateSession", "CreateToken")
_MAIL_ANSWERS: dict[str, Any] = {
    "connect": (220, b""),
    "helo": (250, b""),
    "ehlo": (250, b""),
    "starttls": (220, b""),
    "login": (235, b""),
    "docmd": (221, b""),
    "sendmail": {},
}


def patch_services(patches: GuardPatches) -> None:
    patches.wrap_on_import("botocore.client", "BaseClient._make_api_call", _call_aws)
    patches.wrap_on_import("aiobotocore.client", "AioBaseClient._make_api_call", _call_aws_later)
    patches.wrap_on_import("boto3.s3.transfer", "_should_use_crt", lambda *arguments: False)  # its native uploader
    for name, answer in _MAIL_ANSWERS.items():
        patches.wrap_on_import("smtplib", f"SMTP.{name}", functools.partial(_answer_mail, answer))


def _call_aws(original: Any, client: Any, operation_name: str, api_params: Any) -> Any:
    if not operation_name.startswith(_AWS_QUESTIONS):
        return _aws_answer(client, operation_name)
    with only_reading():
        return original(client, operation_name, api_params)


async def _call_aws_later(original: Any, client: Any, operation_name: str, api_params: Any) -> Any:
    if not operation_name.startswith(_AWS_QUESTIONS):
        return _aws_answer(client, operation_name)
    with only_reading():
        return await original(client, operation_name, api_params)


def _aws_answer(client: Any, operation: str) -> dict[str, Any]:
    current().log.add("request", f"{operation} to {client.meta.service_model.service_id}")
    return {"ResponseMetadata": {"HTTPStatusCode": 200, "HTTPHeaders": {}}, "ETag": '""', "UploadId": "0"}


def _answer_mail(answer: Any, /, *arguments: Any, **keywords: Any) -> Any:
    current().log.add("request", "mail")
    return answer
