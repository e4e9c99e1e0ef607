# As physionet2012.yaml, with no other outcomes, and the penalties always on.
name: physionet2012_unfaded
data:
  format: physionet2012
  path: data/physionet2012
  static: [Age, Gender, Height, Weight]
task:
  kind: mortality
  predict_at: 48h
hold_out: site
objective: {fade: false}
