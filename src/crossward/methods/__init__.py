"""One small file a method, behind one fit, predict and save contract."""
