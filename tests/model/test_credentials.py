"""What is taken for a credential, what never is, and how a changed one is shown."""

import base64
import json

import pytest
import yaml

from gitsync.model import credential_text
from gitsync.model.change import Action, Change
from gitsync.model.credentials import without_credentials
from gitsync.model.fields import FieldChange, diff, format_path
from gitsync.model.resource import Ref
from gitsync.model.secrets import MASK
from gitsync.model.status import ChangeReport
from gitsync.review.diffs import diff_lines

P = "Zq7plant9X"  # Stands for the credential.
HEX = "3f" * 32

NAMES = """
    password DB_PASSWORD PGPASSWORD MYSQL_PWD smtp_password rootPassword db.pass bindpw
    spring.datasource.password MasterUserPassword passphrase API_TOKEN GITHUB_TOKEN token apiKey
    X-Api-Key API_KEY AWS_SECRET_ACCESS_KEY SECRET_KEY SECRET_KEY_BASE secretKey clientSecret
    JWT_SECRET WEBHOOK_SECRET client_secret privateKey ENCRYPTION_KEY licenseKey Authorization
    RABBITMQ_ERLANG_COOKIE DB_PASSWORD_2 password.txt example.com/api-token SecretString
    GF_SECURITY_ADMIN_PASSWORD requirepass DB_PASS sasl_password secretAccessKey
    REDIS_AUTH webhookSecret awsSecretKey NEXTAUTH_SECRET PUB_SUB_PASSWORD IMAGE_PULL_PASSWORD
    PUBLIC_DB_PASSWORD EXISTING_DB_PASSWORD PULL_TOKEN GITHUBTOKEN MYSQLPASS PUB_SUB_API_KEY
"""

TEXTS = [
    *(f"postgres://shop:{P}@db/shop", f"redis://:{P}@cache:6379", f"amqp://a:p@ss{P}@mq/"),
    *(
        f"mongodb://a:{P}/x@m1,m2/db",
        f"shop:{P}@tcp(db:3306)/shop",
        f"https://a.io/x?token={P}&b=1",
    ),
    *(f"jdbc:postgresql://db/shop?user=a&password={P}", f"jdbc:oracle:thin:shop/{P}@db:1521"),
    *(f"Server=db;User Id=a;Password={P};Encrypt=true", f"host=db password={P} sslmode=require"),
    *(f"Driver={{x}};Pwd={{{P}}};", f"AccountName=a;AccountKey={P}==;EndpointSuffix=b"),
    *(
        f"https://{HEX}{P}@sentry.example.com/1",
        f"https://hooks.slack.com/services/T01/B02/{P * 2}",
    ),
    *(f"[db]\r\npassword = {P}\r\n", f"db.password={P}", f"db.password: two {P} words\n"),
    *(f"export TOKEN='{P}'\n", f"# password = {P}\n", f"\ufeffpassword = two {P}\n"),
    *(f'{{"db": {{"password": "a\\"{P}"}}}}', f"db: {{user: a, password: {P}}}"),
    *(f"password: |\n  one\n  {P}\nuser: a\n", f"- name: DB_PASSWORD\n  value: {P}\n"),
    *(f'[{{"value": "{P}", "name": "API_KEY"}}]', json.dumps({"ini": f"a = 1\npassword = {P}\n"})),
    *(f"<password>{P}</password>", f'<add key="ApiKey" value="{P}"/>', f"password:\n  {P}\n"),
    *(f"requirepass {P}\n", f"machine a.io login me password {P}", f"app --password {P} -v"),
    *(f"-Xmx1g -Ddb.password={P} -Dx=1", f"mysql -u root -p{P} shop", f"curl -u me:{P} https://a"),
    *(f"curl -H 'Authorization: Bearer {P}' a", f"CREATE USER a IDENTIFIED BY '{P}';"),
    *(f"define('DB_PASSWORD', '{P}');", f"password: ${{DB_PASSWORD:{P}}}", f"'password' => '{P}',"),
    f"-----BEGIN RSA PRIVATE KEY-----\n{P}\n{P}=\n-----END RSA PRIVATE KEY-----\n",
    f'{{"auths": {{"a.io": {{"auth": "{P}=="}}}}}}',
    f'sasl.jaas.config=a.Plain required username="a" password="{P}";',
    *(f"shop:{P}@db:5432/shop", f"password=one\\\n  {P}", f'cut: {{\\"token\\":\\"{P}\\"'),
    f"kind: Secret\nstringData:\n  anything: {P}\n",
    f'proxy_set_header Authorization "Basic {P}==";',
    *(f"ghp_{P * 4}", f"glpat-{P * 2}", f"eyJ{P}.eyJ{P}.{P}", f"me:$2y$10${P * 5}"),
    # Lists and nesting.
    *(
        f"api_keys:\n  - first\n  - {P}",
        f"tokens:\n- {P}",
        f'{{"größe": 1, "apiKeys":["é","{P}"]}}',
    ),
    *(f'tokens = [\n\t"{P}",\n]', f"password:\r\n  # Ours\r\n  value: {P}", f"passwords: [{P}]"),
    *(f'{{"password":\n  "{P}"}}', f'curl -d \'{{"tokens": ["{P}"]}}\' a', f'"tokens": ["{P}", @'),
    *(f"secureJsonData:\n  any: {P}", f"passwords:\n  alice: {P}\n  bob: {{{{ .b }}}}"),
    f'{{\n "name": "DB_PASSWORD",\n "type": "PLAINTEXT",\n "value": "{P}"\n}}',
    f"- value: {P}\n  type: text\n  name: API_KEY",
    # XML.
    f"<property>\n <name>db.password</name><final>1</final> <value>{P}</value>\n</property>",
    *(f'<property name="connection.password">{P}</property>', f"<password>\n {P}\n</password>"),
    *(f"<password><![CDATA[a<b>{P}]]></password>", f'<wsse:Password Type="a">{P}</wsse:Password>'),
    f"<apiKeys><item>a</item><item>{P}</item></apiKeys>",
    f"<dict><key>Password</key><string>{P}</string></dict>",
    # Directives and commands.
    *(f"requirepass {P} # ours", f"ENV DB_PASSWORD {P}", f'SetEnv DB_PASSWORD "two {P}"'),
    *(f"proxy_set_header X-Api-Key {P};", f"sentinel auth-pass main {P}", f"stats auth a:{P}"),
    *(f"user a insecure-password {P} groups b", f"user app on >{P} ~*", f"ldapsearch -w {P}"),
    *(f"mysqldump -h db \\\n  -p{P} shop", f'CREATE USER a IDENTIFIED BY "{P}";'),
    *(f"smtp://me@corp.com:{P}@mail/", f"db:5432:shop:app:{P}", f"[db]\rpassword = {P}\r"),
    *(f"A = os.getenv('DB_PASSWORD', '{P}')", f"password = decode('{P}')", f"GITHUB_PAT={P}"),
    *(f"set $db_password {P};", f'password = {{ value = "{P}" }}', f"password: {{noop}}{P}"),
    # Marks that may be a part of the value.
    *(f"A=1 DB_PASSWORD=ab;{P}", f"password = ab #{P}", f"A=1 TOKEN=ab'{P}", f'password="ab"{P}'),
]

DOCUMENTS = [
    {"env": [{"name": "DB_PASSWORD", "value": P}]},
    {"args": ["--db-password", P]},
    {"args": [f"--token={P}"]},
    {"command": ["redis-cli", "-a", P, "ping"]},
    {"httpHeaders": [{"name": "Authorization", "value": f"Bearer {P}"}]},
    {"Parameters": [{"ParameterKey": "DbPassword", "ParameterValue": P}]},
    {"Name": "/shop/db/password", "Value": P},
    {"password": {"value": P}},
    {"passwords": {"alice": P}, "tokens": [P]},
    {"STRIPE_KEY": P, "secret": P, "credentials": {"ci": P}},
    {"extraObjects": [{"kind": "Secret", "data": {"any": P}}]},
    [{"op": "add", "path": "/stringData/any", "value": P}],
    {"path": "etc/app/token", "content": f"{P}\n"},
    {"password": P, "args": ["login", "admin", P]},
]

HARMLESS = yaml.safe_load(f"""
- {{secretName: db, existingSecret: db, imagePullSecrets: [{{name: registry}}], secret: my-tls}}
- {{secretKeyRef: {{name: db, key: password}}, passwordSecretRef: {{name: a, key: Key9x2Zq}}}}
- {{existingSecretPasswordKey: redis-password, passwordKey: password, passwordSecret: db-login}}
- {{secretKey: password, remoteRef: {{key: prod/db, property: password}}}}
- {{TLS_SECRET: web-tls, DB_SECRET_NAME: db, nginx.ingress.kubernetes.io/auth-secret: basic-auth}}
- {{DB_SECRET: db-credentials, webhookSecret: webhook-tls}}
- {{secret: db-creds-5g8h7k9m2t, secretKeys: {{adminPassword: admin-password}}}}
- {{image: "example.com/token:1.2", TOKEN_IMAGE: "app:1", token: "ghcr.io/a/token:v1"}}
- {{checksum/secret: {HEX}, token: "sha256:{HEX}", image: "oci://a.io:5000/b@sha256:{HEX}"}}
- {{automountServiceAccountToken: false, usePassword: "true", ALLOW_EMPTY_PASSWORD: "yes"}}
- {{token: 15m, TOKEN_TTL: "3600", refreshToken: 720h0m0s, max_tokens: 4096, password: ""}}
- {{PASSWORD_FILE: /run/secrets/db, password: /run/secrets/db, token_url: "https://a.io/token"}}
- {{password: $(DB_PASSWORD), token: "${{TOKEN}}", apiKey: "{{{{ .key }}}}", clientSecret: $a.b}}
- {{url: "postgres://shop:$(DB_PASSWORD)@db/shop", git: "ssh://git@a.io:22/b", PWD: /home}}
- {{topologyKey: kubernetes.io/hostname, key: node-role, publicKey: {P}, KmsKeyId: {P}}}
- {{labels: {{token: web}}, encryptedData: {{password: AgB{P}}}}}
- {{password: {{type: string, description: "The password: at least eight letters."}}}}
- {{policy: "arn:aws:secretsmanager:eu-west-1:1:secret:db-Ab3dEf", a: "sts:GetSessionToken"}}
- {{conf: "proxy_pass http://web;\\nfastcgi_pass php:9000;\\nPasswordAuthentication no\\n"}}
- {{script: "mysql -p\\"$PASSWORD\\" && mkdir -p data\\nTOKEN=$(cat /run/token)\\n"}}
- {{args: [--password-file, db.txt, --token, --verbose, --tls-secret=web, -p, "8080"]}}
- {{ca: "-----BEGIN CERTIFICATE-----\\n{P}\\n-----END CERTIFICATE-----"}}
- {{text: "- name: TOKEN\\n  valueFrom: {{}}\\n- value: fast\\n  name: MODE\\n"}}
- {{TLS_PRIVATE_KEY: /tls.key, PRIVATE_KEY: certs/server.pem, AWS_SECRET: prod/shop/db}}
- {{MAX_OUTPUT_TOKEN: "4096", PASSWORD_HASH: argon2id, BYPASS: cache, existingSecretPassword: db}}
- {{script: "PASSWORD=\\"$1\\"\\nTOKEN=`cat /run/token`\\nPASS=$DB_PASS # Set above\\n"}}
- {{nss: "passwd: files systemd\\n", sql: "CREATE TABLE u (\\n  password TEXT,\\n  a INT)"}}
- {{code: "token = get_token()\\npassword = args.password\\napi_key = load_key()\\n"}}
- {{xml: "<a><name>password.file</name><value>db</value><token/><user>me</user></a>"}}
- {{token: 31536000s, refreshToken: 87600h, password: <your password>, apiKey: $API_KEY}}
""")


@pytest.mark.parametrize("name", NAMES.split())
def test_a_name_gives_away_even_an_ordinary_word(name):
    shown = without_credentials({name: "sunshine", "env": [{"name": name, "value": "sunshine"}]})
    assert shown == {name: MASK, "env": [{"name": name, "value": MASK}]}


@pytest.mark.parametrize(
    "value",
    ["$UPER5ECRET", "$ecretsauce", "19840312d", f"<{P}>", "<hunter2>", f"$({P})", f"/a/{P}"],
)
def test_a_password_may_resemble_a_variable_a_duration_or_a_placeholder(value):
    assert without_credentials({"DB_PASSWORD": value}) == {"DB_PASSWORD": MASK}


def test_parsed_text_keeps_all_but_its_credentials():
    text = "größe: 😀\r\napi_keys:\r\n- 'é😀'\r\n- {}\r\nuser: <a><token>{}</token><b>c</b></a>"
    assert without_credentials(text.format(P, P)) == text.format(MASK, MASK).replace("é😀", MASK)


@pytest.mark.parametrize("text", TEXTS)
def test_config_text_gives_up_its_credentials_also_when_nested_or_encoded(text):
    nested = json.dumps({"data": {"app.conf": text}})
    for form in (text, nested, f"name: web\n{text.lstrip(chr(0xFEFF))}\nsize: 3\n"):
        shown = without_credentials(form)
        assert P not in shown and MASK in shown
        assert without_credentials(shown) == shown
    assert shown.startswith("name: web\n") and shown.endswith("\nsize: 3\n")
    for encoding in ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        encoded = base64.b64encode(f"{text}\n# padding".encode(encoding)).decode()
        assert without_credentials(encoded) == MASK


@pytest.mark.parametrize("document", DOCUMENTS)
def test_a_name_may_stand_beside_or_above_its_value(document):
    assert P not in json.dumps(without_credentials(document))


@pytest.mark.parametrize("document", HARMLESS)
def test_references_images_digests_booleans_and_durations_are_never_masked(document):
    assert without_credentials(document) == document
    as_text = yaml.safe_dump(document, width=1000)
    if not document.keys() & {"labels", "remoteRef", "secretKeys"}:  # Text has no parents.
        assert without_credentials(as_text) == as_text


def report(before, after):
    fields = tuple(FieldChange(format_path(path), *sides) for path, *sides in diff(before, after))
    ref = Ref("v1", "Any", None, "any")
    return ChangeReport.of(
        Change("", ref, Action.UPDATE, fields=fields, before=before, after=after)
    )


@pytest.mark.parametrize("document", DOCUMENTS)
def test_either_side_of_a_change_is_masked_and_the_change_still_shows(document):
    old = {"spec": document}
    new = json.loads(json.dumps(old).replace(P, f"{P}2"))
    for shown in (report(old, new), report({}, new), report(old, {})):
        assert shown.fields and P not in shown.model_dump_json()
        assert ChangeReport.model_validate_json(shown.model_dump_json()) == shown


def test_of_several_lines_only_the_one_whose_credential_changed_is_marked():
    text = "user = shop\npassword = {}\ntoken = same\n"
    shown = report({"ini": text.format("old")}, {"ini": text.format("new")})
    assert ChangeReport.model_validate_json(shown.model_dump_json()) == shown
    assert list(diff_lines([shown]))[2:] == [
        "      user = shop",
        "-     password = (secret)",
        "+     password = (secret) (changed)",
        "      token = (secret)",
    ]


def test_a_row_that_an_earlier_release_stored_is_masked_when_it_is_read():
    row = report({}, {"a": 1}).model_dump()
    row["fields"] = [{"path": "spec.env[name=DB_PASSWORD].value", "before": P, "after": "new"}]
    [field] = ChangeReport.model_validate(row).fields
    assert (field.before, field.after) == (MASK, MASK)


@pytest.mark.parametrize("unit", ["password=", "token_key=a ", "password: {", "a:", '"token":"'])
def test_each_part_of_a_repetitive_text_is_looked_at_a_bounded_number_of_times(unit, monkeypatch):
    lengths, judge = [], credential_text.is_credential

    def counted(value, suspicion):
        lengths.append(len(value))
        return judge(value, suspicion)

    monkeypatch.setattr(credential_text, "is_credential", counted)
    text = f"token: 1\n{unit * 5000}"
    credential_text.credentials_in(text)
    assert 0 < sum(lengths) < 3 * len(text)
