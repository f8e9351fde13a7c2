import yaml


def test_the_rules_pass_their_unit_tests(run):
    run("promtool", "check", "rules", "--lint-fatal", "deploy/alerts.yaml")
    run("promtool", "test", "rules", "deploy/alerts.test.yaml")


def test_every_rule_has_a_case_in_which_it_fires(root):
    (group,) = yaml.safe_load((root / "deploy/alerts.yaml").read_text())["groups"]
    cases = yaml.safe_load((root / "deploy/alerts.test.yaml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if "exp_alerts" in check}
    assert fired == {rule["alert"] for rule in group["rules"]}
