# Two databases in one study, lined up by the dictionary with no code map. Only 169 of the eICU
# demo's stays have laboratory results.
name: mimic4_and_eicu
data:
  - format: mimic4
    path: data/mimic4_demo
    name: MIMIC-IV
    stay: icu
    only: dictionary
    static: [age]
  - format: eicu
    path: data/eicu_demo
    derive: {site: "'eICU'"}
    only: dictionary
    static: [age]
task:
  kind: mortality
  predict_at: 24h
hold_out: site
