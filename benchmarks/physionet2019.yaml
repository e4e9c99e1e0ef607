# Sepsis within 48 hours of ICU hour 12, at two hospital systems (PhysioNet/CinC Challenge 2019).
name: physionet2019
data:
  format: physionet2019
  path: data/physionet2019
  static: [Age, Gender, HospAdmTime]
task:
  kind: deterioration
  events: [sepsis_onset]
  predict_at: 12h
  horizon: 48h
  gap: 6h  # SepsisLabel turns to 1 six hours before onset, and must still be 0 at hour 12
  at_stay_end: negative
include:
  recorded by hour 12: first_hour <= 12
hold_out: site
environment: unit  # one hospital is left to train on, so its units are the environments
