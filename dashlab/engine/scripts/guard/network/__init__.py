"""Holds back what the script would send, and lets it read.

Experiment trackers start disabled or offline, or write to a temporary store. Uploads to the Hugging Face Hub and to
Amazon's services return as if they had worked, and mail is dropped. Other HTTP through urllib, urllib3, requests, httpx
or aiohttp is sent only for GET, HEAD, OPTIONS and sign-in tokens. The rest gets 200 with the body `{}`, and so does a
GET that is known to send a message. Plain sockets, gRPC, SSH, databases and native clients are not held back.

The trackers are wandb, SwanLab, Comet, Neptune, ClearML, MLflow, Aim, Trackio and DVCLive. TensorBoard only writes
files. A script cannot read back what it uploaded.
"""
