# An abnormal heart sound, in six collections with their own equipment (PhysioNet/CinC Challenge 2016).
name: heart_sounds_2016
data:
  path: data/heart_sounds_2016
  stays: index.csv
  columns: {subject_id: record}  # there are no patient ids
  recordings:
    file: index.csv
    kind: signal
    columns: {path: file}
    channels: [PCG]  # only site a has an ECG
task:
  label: abnormal
hold_out: site
signals: {front_end: spectrogram}
training: {balance: 1, environment_intercepts: true}  # prevalence runs from 9% to 77%
