# Death in hospital, predicted at ICU hour 24 (eICU demo). Each region is held out in turn, and its
# many small hospitals are the environments.
name: eicu_demo
data:
  format: eicu
  path: data/eicu_demo
  stay: icu
  static: [age, sex, height, weight, unit]
task:
  kind: mortality
  predict_at: 24h
hold_out: region
environment: site
