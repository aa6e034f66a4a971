# Gitea's organisations, repositories, labels and branch protection, from git.
repositories:
  infra:
    url: https://git.example.com/ops/infra.git
    token: {env: GIT_TOKEN}

stacks:
  gitea: {path: resources}

targets:
  gitea:
    type: http
    base_url: https://git.example.com/api/v1
    group: gitea.example.com
    token: {env: GITEA_TOKEN}   # write:organization and write:repository, write:issue for labels
    paging: {type: page}
    stateless: [BranchProtection]   # deleting any other is held: a Label takes its uses along
    kinds:
      Organization:
        identity: username
        id: id
        create: POST /orgs
        read: GET /orgs/{username}
        update: PATCH /orgs/{username}
        delete: DELETE /orgs/{username}
        resend: [full_name, email, description, website, location]   # Gitea clears what is left out
        defaults: {full_name: "", description: "", website: "", location: ""}
        holds_data: true
      Repository:
        identity: [owner, name]
        path_only: owner
        id: id
        import: private
        parent: {kind: Organization, fields: {username: owner}}
        create: POST /orgs/{owner}/repos
        list: GET /orgs/{owner}/repos
        read: GET /repos/{owner}/{name}
        update: PATCH /repos/{owner}/{name}
        delete: DELETE /repos/{owner}/{name}
        create_only: [auto_init, object_format_name]
        write_only: auto_init
        # `private` has none, so that dropping a line never publishes a repository.
        defaults: {description: "", website: "", has_issues: true, has_wiki: true, archived: false}
        holds_data: true
      Label:
        identity: [owner, repository, name]
        path_only: [owner, repository]
        id: id
        import: color
        parent: {kind: Repository, fields: {owner: owner, name: repository}}
        create: POST /repos/{owner}/{repository}/labels
        list: GET /repos/{owner}/{repository}/labels
        read: GET /repos/{owner}/{repository}/labels/{id}
        update: PATCH /repos/{owner}/{repository}/labels/{id}
        delete: DELETE /repos/{owner}/{repository}/labels/{id}
        defaults: {description: "", exclusive: false}
      BranchProtection:
        identity: [owner, repository, rule_name]
        path_only: [owner, repository]
        parent: {kind: Repository, fields: {owner: owner, name: repository}}
        create: POST /repos/{owner}/{repository}/branch_protections
        list: GET /repos/{owner}/{repository}/branch_protections
        paging: {type: link}   # this list comes whole
        read: GET /repos/{owner}/{repository}/branch_protections/{rule_name}
        update: PATCH /repos/{owner}/{repository}/branch_protections/{rule_name}
        delete: DELETE /repos/{owner}/{repository}/branch_protections/{rule_name}
        unordered: [status_check_contexts, push_whitelist_usernames]
        defaults: {required_approvals: 0, enable_status_check: false, status_check_contexts: []}
