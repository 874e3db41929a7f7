"""MQTT 5, through paho."""
