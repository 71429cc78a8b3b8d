"""Publication of a node's status on `/diagnostics`. Changes are also logged."""

import inspect
import re
from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR


class DiagnosticsPublisher:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._logged_template = ""
        # rclpy's logger inspects its caller. The first inspection indexes every loaded module,
        # which takes 40 ms and would delay a heartbeat.
        inspect.stack()

    def publish(self, level: bytes, message: str, values: Mapping[str, object]) -> None:
        status = DiagnosticStatus(
            level=level,
            name=self._node.get_fully_qualified_name().lstrip("/"),
            message=message,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)
        # A message that differs only in a measured value is not logged again.
        if (template := re.sub(r"-?\d+\.\d+", "", message)) != self._logged_template:
            self._logged_template, logger = template, self._node.get_logger()
            # rclpy allows only one severity per call site.
            if level == OK:
                logger.info(message)
            elif level == WARN:
                logger.warning(message)
            else:
                logger.error(message)
