"""The ePIC proximity-focusing RICH: optics, simulation, reconstruction and features."""
