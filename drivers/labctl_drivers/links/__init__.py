"""What the serial and VISA drivers share: ports, a link that keeps replies in step, and parsers."""
