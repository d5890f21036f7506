//! What is masked, and what must stay readable. Every secret here is made up.

use gpuscope_model::secrets::{command_line, mask, mask_arguments, mask_source, remainders};
use gpuscope_test_support::seeded;
use proptest::prelude::*;

/// Each example has its secrets between « and ».
fn check(examples: &str, masking: impl Fn(&str) -> String) {
    let marked = regex::Regex::new("«[^»]*»").unwrap();
    let mut wrong = String::new();
    for example in examples.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (masked, expected) =
            (masking(&example.replace(['«', '»'], "")), marked.replace_all(example, "***"));
        if masked != expected || masking(&masked) != masked {
            wrong += &format!("\n{example}\n    {masked}");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

/// The arguments of an example are separated by ¦.
fn by_argument(line: &str) -> String {
    mask_arguments(&line.split('¦').map(str::to_owned).collect::<Vec<_>>()).join("¦")
}

/// No argument has a space, so these read the same when they are joined.
const COMMANDS: &str = r#"
    train.py --api-key=«FAKE» --lr 3
    train.py --password «FAKE» data -password «FAKE» --hf_token «FAKE» --token «x»
    train.py --apiKey «FAKE» --client-secret «FAKE» --password «1234» --password «-Fake9» --pass «FAKE»
    env HF_TOKEN=«FAKE» PGPASSWORD=«FAKE» DB2_PASS=«FAKE» MYSQL_PWD=«FAKE» GITHUB_PAT=«FAKE» python3 train.py
    env AWS_SECRET_ACCESS_KEY=«/FAKE/0123456789FAKE» WANDB_KEY=«FAKE» API_KEY_2=«FAKE» SECRET_KEY_BASE=«FAKE» x
    env MY_TOKEN=«FAKE» OPENAI_APIKEY=«FAKE» FOO_KEY=«FAKE0123456789» API_KEY_ALICE=«FAKE0123456789» x
    train.py wandb.api_key=«FAKE» ++db.password=«FAKE» model.lr=3
    train.py --password=«a,b=c;d&e(f» --lr 3
    srun --export=ALL,HF_TOKEN=«FAKE»,OMP_NUM_THREADS=4 app
    docker run -e TOKEN=«FAKE» --env=PASSWORD=«FAKE» -u 1000:1000 --user root:root image
    java -Ddb.password=«FAKE» --NotebookApp.token=«FAKE»
    app --config {"user":"bob","api_key":"«FAKE»","max_tokens":512}
    app --config {\"password\":\"«FAKE»\",\"lr\":3}
    app --db Server=x;Uid=bob;Pwd=«FAKE»;Port=1
    app --db https://bob:«FAKE»@example.invalid/x redis://:«FAKE»@host:6379 postgres://u:«p@ss»@host/db
    app --db postgres://u:«p/s#s»@host,postgres://v:«FAKE»@other --proxy bob:«FAKE»@proxy.invalid:8080
    git clone https://«FAKE0123456789FAKE»@example.invalid/x.git
    wget https://example.invalid/a?X-Amz-Credential=«FAKE%2F1»&X-Amz-Expires=60&X-Amz-Signature=«fake»
    wget https://example.invalid/a?sv=2020&sig=«FAKE%3D»#part https://example.invalid/?key=«FAKE»&q=1
    curl -u bob:«FAKE» -su bob:«1234» -ubob:«FAKE» --user=bob:«FAKE» -u «FAKE0123456789FAKE»: x
    mpiexec -genv HF_TOKEN «FAKE» -env WANDB_API_KEY «FAKE» -genv OMP_NUM_THREADS 4 app
    train.py --opts WANDB.API_KEY «FAKE0123456789» SOLVER.LR 0.1
    vllm serve m --api-key «FAKE» «FAKE0123456789» model --port 80
    openssl enc -d -k «FAKE» -in x
    sshpass -p «FAKE» ssh -p 22 host
    mysql -u bob -p«FAKE» db
    docker login -u bob -p «FAKE» registry
    wandb login «0123456789abcdef0123456789abcdef01234567»
    aws configure set aws_secret_access_key «FAKE»
    app hf_«SRCFAKE0123456789» hf_«fakefakefakefakefakefakefakefakefa» sk-«FAKE0123456789» sk-«proj-fake-fake»
    app ghp_«fakefakefake» github_pat_«FAKE_fake0123» glpat-«fake-fake-fake» xoxb-«0000-fake-fake»
    app AKIA«FAKEFAKEFAKEFAKE» AIza«FakeFakeFake_0» x=eyJ«hbGci.eyJmYWtl.ZmFrZQ» /a/hf_«FAKE0123456789»/b
    app https://hooks.slack.com/services/«T0/B0/FAKE» a%20ghp_«FAKEFAKEFAKE»

    train.py --max-tokens 512 --max_new_tokens=20 --tokenizer gpt2 --pad-token <pad> eos_token_id=2 --key-dim 64
    train.py --password-file /p --use-auth-token --lr 3 --use-auth-token data --no-password data --token-file t
    train.py --eos-token END --stop_token=### --mask-token [MASK] --token <s> --token 50256 --ms-per-token 0.5
    train.py --tokens-per-batch 4096 --num-tokens=1e9 --token-dropout 0.1 TOKENIZERS_PARALLELISM=false
    train.py --sort-key length --key text --input-key context_messages --metric-key eval/loss --key 1234567890
    train.py --cache-key 3f2a9c8d1e7b --num-key-value-heads 8 --keyframes 3 --monkey patch --hotkey F1
    train.py --forward-pass fused --pass 2 --bypass cache --passes 3 --author bob --auth none --secret-name prod
    train.py use_auth_token=True --api-key-env OPENAI_API_KEY --api-key $OPENAI_API_KEY --token ${HF_TOKEN}
    env PWD=/home/bob GOOGLE_APPLICATION_CREDENTIALS=/keys/a.json SSH_AUTH_SOCK=/tmp/ssh-XXab12cd34ef/agent.1 x
    app --private-key ~/.ssh/id_rsa --ssl-key server.key --credentials creds.json
    app /cache/models--gpt2/snapshots/607a30d783dfa663caf39e06633721c8d4cfcd7e/tokenizer.json
    app --revision 607a30d783dfa663caf39e06633721c8d4cfcd7e hf_hub_download hf_LlamaForCausalLM hf_T5_large
    app /runs/rlhf_3f2a9c8d1e7b/task-0123456789abcdef sk-learn-baseline hf_checkpoints2024 ASIA_PACIFIC_DATA
    deepspeed --world_info=eyJsb2NhbGhvc3QiOiBbMCwgMV19 --master_port=29500 --rdzv-id 0123456789abcdef
    app docker://ubuntu:22.04@sha256:0123abcd git@example.invalid:a/b ssh://bob@host:22/x http://host:80/a@b
    ssh login sbatch -p gpu job.sh
    app --metric recall:top@10 hf://datasets/a/b@main python3 -u train.py mkdir -p out mysql -p db
"#;

#[test]
fn command_lines() {
    check(COMMANDS, |line| mask(line).into_owned());
    check(
        &COMMANDS.lines().map(|line| line.trim().replace(' ', "¦") + "\n").collect::<String>(),
        by_argument,
    );
}

#[test]
fn arguments_with_spaces() {
    let examples = r#"
        app¦--password¦«a fake "one" it's»¦data
        app¦--password=«a fake one»¦data
        env¦TOKEN=«a fake one»¦app¦db.password=«'a fake' one»
        app¦--password¦¦data
        curl¦-H¦Authorization: Bearer «FAKE»¦-H¦X-Api-Key: «FAKE»¦-H¦Cookie: «a=1; b=2»¦-H¦Accept: text/html
        curl¦-u¦bob:«a fake one»¦url
        sh¦-c¦TOKEN=«x» python train.py --lr 3
        bash¦-lc¦export HF_TOKEN="«a fake»"; app --password '«a fake»' && app --password «a\ fake» --lr 3
        sh¦-c¦app --password «'it'"'"'s fake'» '--api-key=«a fake»' data
        sh¦-c¦curl -H "Authorization: token «FAKE»" -u 'bob:«a fake»' 'https://x.invalid/?token=«FAKE»' -o out
        sh¦-c¦HF_TOKEN=$(cat ~/token) app --token "$HF_TOKEN" --pad-token '<pad>'
        sbatch¦--wrap¦TOKEN=«FAKE» python train.py
        python¦-c¦import os; os.environ['HF_TOKEN'] = '«FAKE»'; login(token="«FAKE»", add=True)
        python¦-c¦key = jax.random.split(key); token = next(it); f(token=token, api_key=os.environ["KEY"])
        python¦-c¦for token in text: print("token:", token, "done") if token==eos else f(key=len)
        app¦{"auth": {"password": "«a \"fake\" one»"}, "pad_token": "<pad>", "key": "text"}
        app¦{api_key: «FAKE», lr: 3}
        app¦--pem¦-----BEGIN RSA PRIVATE KEY-----« FAKE FAKE »-----END RSA PRIVATE KEY-----¦data
        app¦--prompt¦Tell me the secret of the password manager's key token
    "#;
    check(examples, by_argument);
}

#[test]
fn names_of_ranges_and_files() {
    let examples = r#"
        GET https://example.invalid/data?token=«FAKE»&page=2
        connect(host=db, password=«FAKE», port=1)
        curl -H Authorization: Bearer «FAKE» https://example.invalid
        /multirun/api_key=«FAKE»,lr=3/train.log
        token: 5
        decode token:hello
        token=17 layer=3
        forward pass: layer1
        aten::scaled_dot_product_attention, key = [[8, 64]], seq = 12
        Auth::token::refresh
        /data/tokens/key=7/part-00000-3f2a9c8d1e7b.parquet
    "#;
    check(examples, |line| mask(line).into_owned());
}

#[test]
fn source_lines() {
    let examples = r##"
        for i in range(1500000): hashlib.sha1(b"hf_«SRCFAKE0123456789»").digest()
        password = "«a fake one»"; user = "bob"
        self.api_key: str = '«FAKE»'
        client = OpenAI(api_key="«FAKE»", model="gpt")
        model = load("gpt2", token="«FAKE»", revision="607a30d783dfa663caf39e06633721c8d4cfcd7e")
        os.environ["HF_TOKEN"] = "«FAKE»"
        key = os.environ.get("API_KEY", "«FAKE»")
        secret = os.getenv("MY_SECRET") or "«FAKE»"
        parser.add_argument("--api-key", "-k", type=str, default="«FAKE»", help="The key")
        headers = {"Authorization": "Bearer «FAKE»", "Accept": "text/html"}
        run(["app", "--password", "«FAKE»", "--lr", "3"])
        os.system("TOKEN=«FAKE» app --password «FAKE» --lr 3")
        get(url, auth=("«bob»", "«FAKE»"))
        login("«FAKE»")
        wandb.login(key="«0123456789abcdef0123456789abcdef01234567»")
        connect("postgres://bob:«FAKE»@host/db")
        api_keys = ["«FAKE»", "«FAKE»"]
        TOKEN = """«FAKE»"""
        if password == "«FAKE»": pass
        step(x)  # password=«FAKE»
        const char *password = "«FAKE»"; char secret[32] = "«FAKE»";
        std::string api_key("«FAKE»"); set_password(user, "«FAKE»");
        setenv("TOKEN", "«FAKE»", 1);
        #define API_KEY "«FAKE»"
        const TOKEN: &'static str = r#"«FAKE»"#;
        let password = String::from("«FAKE»");
        character(len=*), parameter :: password = '«FAKE»'
        password = "«a line that was cut»

        key = jax.random.split(key)
        token = next(it)
        out = model(token=token, key=key, password=password, api_key=args.key)
        tokenizer.pad_token = "[PAD]"; eos_token = "END"; token = "<unk>"
        if token == "hello" or token in ("a", "b"): tokens = ["the", "cat"]
        token = tokenizer("hello world")
        token = os.environ["HUGGINGFACE_TOKEN"]; api_key = config["api_key"]
        api_key = os.environ.get("OPENAI_API_KEY", "")
        password = getpass("Password: ")
        print("token:", token, "of", n); print(f"token={token} api_key: {api_key}")
        printf("token=%d key=%s\n", token, key);
        headers = {"Authorization": "Bearer " + "«FAKE»"}
        headers = {"Authorization": f"Bearer {token}"}
        rows.sort(key="length"); batch = {"key": "text"}; columns = ["token", "label", "password", "user"]
        for name in ["HF_TOKEN", "HF_HOME"]: parser.add_argument("--token", "-t", help="Your token")
        scores = query @ key.transpose(-2, -1); y = x[:a@b.T]; n = tokens // 2
        add_token("hello"); get_secret("database"); data = password.encode("utf-8")
        if (c == '"' && token != '\n') key = 'a';
    "##;
    check(examples, |line| mask_source(line).into_owned());
}

#[test]
fn a_secret_is_masked_before_the_line_is_cut() {
    for padding in 4040..4100 {
        let line =
            format!("app\0{}\0https://bob:FAKEFAKEFAKE@host\0hf_FAKE0123456789\0", "é".repeat(padding / 2));
        let masked = command_line(line.as_bytes());
        assert!(!masked.contains('F') && masked.len() <= 4096 + "***".len(), "{}", &masked[4000..]);
    }
    assert_eq!(command_line(b"app\0--password\0a b\0\xff\0"), "app\0--password\0***\0\u{fffd}");
}

#[test]
fn the_arguments_tell_where_a_secret_ends_in_the_joined_line() {
    let arguments = ["app", "--password", "a fake one", "data", "--token=also fake"].map(str::to_owned);
    let line = mask(&arguments.join(" ")).into_owned();
    let line = remainders(&arguments).into_iter().fold(line, |line, (rest, mask)| line.replace(&rest, mask));
    assert_eq!(line, "app --password *** data --token=***");
}

/// In quadratic time, any of these would take minutes.
#[test]
fn long_texts_without_secrets_stay_whole() {
    for piece in
        ["key=", "key ", "key:,", "a@", "\\", "\\\"", "key='a'", "-u ", "-u=", "://", "+", "hf_ab_", " "]
    {
        let text = piece.repeat(20_000);
        assert!(mask(&text) == text && mask_source(&text) == text, "{piece}");
    }
}

const PIECES: [&str; 48] = [
    "token",
    "--password",
    "API_KEY",
    "key",
    "auth",
    "Bearer ",
    "login",
    "curl",
    "-u",
    "-p",
    "-c",
    "mysql",
    "hf_",
    "sk-",
    "eyJ",
    "FAKE0123456789",
    "x",
    "é",
    "b",
    "=",
    ":",
    " ",
    " ",
    "\0",
    "\0",
    "\n",
    "\"",
    "'",
    "\\",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ";",
    "&",
    "?",
    "://",
    "@",
    "/",
    "#",
    ".",
    "$",
    "***",
    "+",
    "-----BEGIN PRIVATE KEY-----",
];

fn jumble() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(&PIECES[..]), 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn masking_twice_changes_nothing_and_keeps_the_arguments_apart(text in jumble()) {
        for masking in [mask, mask_source] {
            let masked = masking(&text);
            prop_assert_eq!(&masking(&masked), &masked);
            prop_assert_eq!(masked.matches('\0').count(), text.matches('\0').count());
        }
    }

    #[test]
    fn a_planted_password_never_survives(
        before in jumble(),
        after in jumble(),
        secret in "[a-zA-Z0-9!%^*_é][ -~é]{0,12}QQ[ -~é]{0,12}Q",
        form in prop::sample::select(&["--password\0", "--api-key=", "-passwd\0", "HF_TOKEN=", "+db.secret="][..]),
    ) {
        let masked = mask(&format!("{before}\0x\0{form}{secret}\0{after}")).into_owned();
        prop_assume!(!secret.starts_with("%s ") && !secret.starts_with("%d ") && !secret.starts_with("%r "));
        prop_assert!(!masked.contains('Q'), "{masked:?}");
    }

    #[test]
    fn a_planted_token_never_survives(before in jumble(), after in jumble(), body in "QQ[a-zA-Z0-9]{32}") {
        for token in [format!("hf_{body}"), format!("ghp_{body}"), format!("https://bob:{body}@host")] {
            let text = format!("{before} {token} {after}");
            prop_assert!(!mask(&text).contains("QQ") && !mask_source(&text).contains("QQ"), "{text:?}");
        }
    }
}
