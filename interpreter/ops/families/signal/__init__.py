"""The signal library of TFLite Micro, of which audio front ends for microcontrollers are made."""
