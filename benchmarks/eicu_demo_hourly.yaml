# Death, predicted at ICU hour 24, from the hourly grids of the eICU and MIMIC-III demos (YAIB).
# Each folder is a source. The eICU label is death in the ICU.
name: eicu_demo_hourly
data:
  path: data/eicu_demo_hourly/mortality24
  stays: sta.parquet
  columns: {subject_id: stay_id}  # there are no patient ids
  join: {file: outc.parquet, by: stay_id}
  events: {file: dyn.parquet, wide: "*"}
  static: [age, sex, height, weight]
task:
  label: label
  predict_at: 24h
hold_out: site
