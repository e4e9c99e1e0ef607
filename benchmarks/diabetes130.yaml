# Readmission within 30 days (Diabetes 130-US Hospitals). There is no hospital id, so care
# pathways stand in for sites.
name: diabetes130
data:
  format: tables
  path: data/diabetes130
  stays: diabetic_data.csv
  columns: {subject_id: patient_nbr, stay_id: encounter_id}
  order_by: encounter_id
  missing: ["?"]
  derive:
    pathway: >
      CASE WHEN admission_source_id = 7 THEN 'emergency'
           WHEN admission_source_id IN (1, 2, 3) THEN 'referral'
           WHEN admission_source_id IN (4, 5, 6, 10, 18, 22, 25, 26) THEN 'transfer'
           ELSE 'other' END
    diag_1: split_part(diag_1, '.', 1)
    diag_2: split_part(diag_2, '.', 1)
    diag_3: split_part(diag_3, '.', 1)
  categorical: [diag_1, diag_2, diag_3, admission_type_id, discharge_disposition_id,
                admission_source_id, readmitted, A1Cresult, max_glu_serum]
  static: [race, gender, age, weight, admission_type_id, discharge_disposition_id,
           time_in_hospital, payer_code, medical_specialty, num_lab_procedures, num_procedures,
           num_medications, number_outpatient, number_emergency, number_inpatient, diag_1, diag_2,
           diag_3, number_diagnoses, max_glu_serum, A1Cresult, metformin, repaglinide, nateglinide,
           chlorpropamide, glimepiride, acetohexamide, glipizide, glyburide, tolbutamide,
           pioglitazone, rosiglitazone, acarbose, miglitol, troglitazone, tolazamide, examide,
           citoglipton, insulin, glyburide-metformin, glipizide-metformin, glimepiride-pioglitazone,
           metformin-rosiglitazone, metformin-pioglitazone, change, diabetesMed]
task:
  kind: column
  label: readmitted = '<30'
  predict_at: discharge
include:
  alive and not in hospice: discharge_disposition_id NOT IN (11, 13, 14, 19, 20, 21)
hold_out: pathway
