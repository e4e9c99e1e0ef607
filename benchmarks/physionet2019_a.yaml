# Hospital A of physionet2019.yaml alone, for the tutorial in docs/new-site.md.
name: hospital A
data:
  format: physionet2019
  path: data/physionet2019/training_setA
  static: [Age, Gender, HospAdmTime]
task: {kind: deterioration, events: [sepsis_onset], predict_at: 12h, horizon: 48h, gap: 6h}
include:
  recorded by hour 12: first_hour <= 12
hold_out: none
environment: unit
