# Being in the ICU on the day of a chest X-ray, from the image and laboratory values (COVID-19 Image
# Repository, Hannover). This is a present state and not a forecast. Each image is a stay, and
# times are days from it.
name: cxr_hannover
data:
  path: data/cxr_hannover
  stays: data.csv
  columns: {subject_id: patient_id, stay_id: image_id}
  time_unit: days
  static: [sex]
  events:
    file: data.csv
    wide:
      crp: {value: crp_val, time: crp_offset}
      d_dimer: {value: d-dimer_val, time: d-dimer_offset}
      factor_xiii: {value: factor_xii_val, time: factor_xii_offset}
      ldh: {value: ldh_val, time: ldh_offset}
      lymphocytes: {value: lymphocytes_val, time: lymphocytes_offset}
      neutrophils: {value: neutrophils_val, time: neutrophils_offset}
      pco2: {value: pco2_val, time: pco2_offset}
      po2: {value: po2_val, time: po2_offset}
  recordings: {file: data.csv, kind: image, columns: {path: image_id}, pattern: "png/{}.png", at_start: true}
task:
  label: COALESCE(icu_admission_offset, 1) <= 0 AND COALESCE(icu_release_offset, 0) >= 0
  predict_at: 0h
  lookback: 7d
hold_out: none
