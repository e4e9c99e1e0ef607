"""Getting data in and out: a first study file for a folder of exports, and MEDS."""
