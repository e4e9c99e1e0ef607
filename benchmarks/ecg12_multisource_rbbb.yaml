# Right bundle branch block on a twelve-lead ECG (PhysioNet/CinC Challenge 2020 and 2021).
name: ecg12_multisource_rbbb
data:
  path: data/ecg12_multisource
  stays: index.csv
  columns: {subject_id: record}  # there are no patient ids
  derive:
    site: replace(site, '_extra', '')  # the two CPSC sets share a recording, so they are one site
  static: [age, sex]
  recordings: {file: index.csv, kind: signal, columns: {path: file}}
task:
  label: rbbb
include:
  not a copy of another: record NOT IN ('Q0048', 'E07510')
hold_out: site
signals: {rate: 125}
