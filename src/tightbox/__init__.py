"""Object detection whose boxes fit."""
