"""What does this out-of-memory message mean?"""

from dashlab.features.diagnosis.ui.message import message_view

message_view()
